"""Convert between image buffers and what people use: files, arrays and PIL images."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from drone_edge.core.errors import InputError
from drone_edge.core.gain import AutoGain
from drone_edge.core.image import ImageBuffer, check_size
from drone_edge.files import user_path
from drone_edge.plugins.preprocess import Normalisation, Rect, Region, preprocess

ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]

_CHANNELS = {(), (1,), (3,), (4,)}
_DAMAGE = (SyntaxError, ValueError, IndexError, TypeError, struct.error)  # what Pillow raises besides OSError


def to_buffer(image: ImageLike, gain: AutoGain | None = None) -> ImageBuffer:
    """Copy an array, a PIL image or an image file into a buffer. The caller is then free to reuse its array.

    Deep grey pixels get an automatic gain. The frames of one video should share their `gain`.
    """
    if isinstance(image, str | os.PathLike):
        return read_image(user_path(image), gain)
    if isinstance(image, Image.Image):
        return _from_pil(image, gain)
    if image is None:
        raise InputError("the image is None, which is what OpenCV gives for a file or frame that it cannot read")
    return _from_array(np.asarray(image), gain)


def read_image(path: Path, gain: AutoGain | None = None) -> ImageBuffer:
    """Read an image file, and turn it upright if its EXIF data says so."""
    try:
        with Image.open(path) as stored:
            return _from_pil(stored, gain)
    except (InputError, OSError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except _DAMAGE as error:
        raise InputError(f"cannot read {path}: its pixels or its tags are damaged ({error})") from None


def to_pil(image: ImageBuffer, part: Rect | None = None, size: tuple[int, int] | None = None) -> Image.Image:
    """Return a part of the image, by default all of it, in RGB and scaled to `size`."""
    part = part or Rect(0, 0, *image.size)
    width, height = size or (part.width, part.height)
    levels = np.empty((3, height, width), np.float32)
    preprocess(image, [Region(part, Rect(0, 0, width, height))], Normalisation(std=(1, 1, 1)), levels)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in levels.round().astype(np.uint8)])


def thumbnail(image: ImageBuffer, side_px: int, part: Rect | None = None) -> Image.Image:
    """Return a part of the image, by default all of it, in RGB and shrunk if a side is longer than `side_px`."""
    part = part or Rect(0, 0, *image.size)
    scale = min(side_px / max(part.width, part.height), 1)
    return to_pil(image, part, (max(1, round(part.width * scale)), max(1, round(part.height * scale))))


def close_up_rect(box: Sequence[float], size: tuple[int, int]) -> Rect:
    """Return the square that shows a box with a margin, inside an image of this size."""
    side = min(round(max(box[2] - box[0], box[3] - box[1], 32) * 1.5), *size)
    x, y = (min(max(round((box[axis] + box[axis + 2] - side) / 2), 0), size[axis] - side) for axis in (0, 1))
    return Rect(x, y, side, side)


def _from_pil(image: Image.Image, gain: AutoGain | None) -> ImageBuffer:
    check_size(*image.size)
    is_deep = image.mode.startswith(("I", "F"))  # `convert` would clip it
    if is_deep and image.format is None:  # it was made from an array
        return _from_array(np.asarray(image), gain)
    upright = ImageOps.exif_transpose(image)
    if not is_deep:
        return _from_array(np.asarray(upright.convert("RGB")), gain)
    if not np.isfinite(pixels := np.asarray(upright)).all():
        raise InputError("some of its pixels are not numbers")
    return ImageBuffer.from_array((gain or AutoGain()).apply(pixels))


def _from_array(pixels: np.ndarray, gain: AutoGain | None) -> ImageBuffer:
    if pixels.ndim < 2 or pixels.shape[2:] not in _CHANNELS or not pixels.size:
        raise InputError(f"an image is shaped (height, width) or (height, width, 1, 3 or 4), not {pixels.shape}")
    check_size(pixels.shape[1], pixels.shape[0])
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim == 2 and (pixels.dtype.kind, pixels.dtype.itemsize) == ("u", 2) and pixels.max() > 255:
        pixels = (gain or AutoGain()).apply(pixels)
    return ImageBuffer.from_array(_to_bytes(pixels).astype(np.uint8, order="C"))


def _to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return levels from 0 to 255. Any other range is refused, because its scale cannot be known."""
    if pixels.dtype == np.uint8:
        return pixels
    rule = "an image's pixels are integers from 0 to 255, floats from 0 to 1, or uint16 in grey"
    if pixels.dtype.kind not in "iuf":
        raise InputError(f"{rule}, not {pixels.dtype}")
    white = 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise InputError(f"{rule}, not {pixels.dtype} from {pixels.min():g} to {pixels.max():g}; convert it to uint8")
    return np.rint(pixels * (255 / white))
