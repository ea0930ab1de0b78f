"""Convert between image buffers and what people use: files, arrays and PIL images."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from drone_edge.core.errors import InputError
from drone_edge.core.image import ImageBuffer, check_size
from drone_edge.files import user_path
from drone_edge.plugins.preprocess import Normalisation, Rect, Region, preprocess

ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]

_CHANNELS = {(), (1,), (3,), (4,)}


def to_buffer(image: ImageLike) -> ImageBuffer:
    """Copy an array, a PIL image or an image file into a buffer. The caller is then free to reuse its array."""
    if isinstance(image, str | os.PathLike):
        return read_image(user_path(image))
    if isinstance(image, Image.Image):
        return _from_pil(image)
    if image is None:
        raise InputError("the image is None, which is what OpenCV gives for a file or frame that it cannot read")
    return _from_array(np.asarray(image))


def read_image(path: Path) -> ImageBuffer:
    """Read an image file, and turn it upright if its EXIF data says so."""
    try:
        with Image.open(path) as stored:
            return _from_pil(stored)
    except (InputError, OSError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def to_pil(image: ImageBuffer, part: Rect | None = None, size: tuple[int, int] | None = None) -> Image.Image:
    """Return a part of the image, by default all of it, in RGB and scaled to `size`."""
    part = part or Rect(0, 0, *image.size)
    width, height = size or (part.width, part.height)
    levels = np.empty((3, height, width), np.float32)
    preprocess(image, [Region(part, Rect(0, 0, width, height))], Normalisation(std=(1, 1, 1)), levels)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in levels.round().astype(np.uint8)])


def thumbnail(image: ImageBuffer, side_px: int) -> Image.Image:
    """Return the image in RGB, shrunk if a side is longer than `side_px`."""
    scale = min(side_px / max(image.size), 1)
    return to_pil(image, size=(max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def close_up_rect(box: Sequence[float], size: tuple[int, int]) -> Rect:
    """Return the square that shows a box with a margin, inside an image of this size."""
    side = min(round(max(box[2] - box[0], box[3] - box[1], 32) * 1.5), *size)
    x, y = (min(max(round((box[axis] + box[axis + 2] - side) / 2), 0), size[axis] - side) for axis in (0, 1))
    return Rect(x, y, side, side)


def _from_pil(image: Image.Image) -> ImageBuffer:
    check_size(*image.size)
    if image.mode.startswith(("I", "F")) and image.format is None:  # deep grey that was made from an array
        return _from_array(np.asarray(image))
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # a 16-bit grey file, which `convert` would clip
        return _from_array((np.asarray(upright) >> 8).astype(np.uint8))
    return _from_array(np.asarray(upright.convert("RGB")))


def _from_array(pixels: np.ndarray) -> ImageBuffer:
    if pixels.ndim < 2 or pixels.shape[2:] not in _CHANNELS or not pixels.size:
        raise InputError(f"an image is shaped (height, width) or (height, width, 1, 3 or 4), not {pixels.shape}")
    check_size(pixels.shape[1], pixels.shape[0])
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    return ImageBuffer.from_array(_to_bytes(pixels).astype(np.uint8, order="C"))


def _to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Return levels from 0 to 255. Any other range is refused, because its scale cannot be known."""
    if pixels.dtype == np.uint8:
        return pixels
    rule = "an image's pixels are integers from 0 to 255, or floats from 0 to 1"
    if pixels.dtype.kind not in "iuf":
        raise InputError(f"{rule}, not {pixels.dtype}")
    white = 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise InputError(f"{rule}, not {pixels.dtype} from {pixels.min():g} to {pixels.max():g}; convert it to uint8")
    return np.rint(pixels * (255 / white))
