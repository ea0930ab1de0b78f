"""The pictures that a model is tried on: generated ones, or parts of the user's own."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

from drone_edge.camera.recording import is_image, read_frames
from drone_edge.core.errors import InputError
from drone_edge.images import to_pil
from drone_edge.inference.scan import TILE_OVERLAP, spread_starts
from drone_edge.model.spec import Size
from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop, paste

MAX_PICTURES = 8
MAX_SCENES = 64
_VIDEO_STEP = 30  # frames between the pictures that are taken from a video
_SIDES_PX = ((20, 32, 44), (28, 40, 60), (72, 110, 160))  # of the objects in each generated scene
_CENTRES = ((0.2, 0.22), (0.3, 0.66), (0.72, 0.42))  # as fractions of its size
_MOTION_PX = (5, 2)  # since the earlier frame

Picture = tuple[Image.Image, Image.Image]  # an image, and the frame that a temporal model compares it with


@dataclass(frozen=True)
class Scene:
    """A picture of at most the size that was asked for."""

    image: Image.Image
    earlier: Image.Image
    objects: np.ndarray | None = None  # the x, y and side of each object, if they are known


def generated_scenes(size: Size) -> list[Scene]:
    """Return drones, an airplane and a bird of several sizes against the sky."""
    scenes = []
    for seed, sides in enumerate(_SIDES_PX):
        rng = np.random.default_rng(seed)
        image = backdrop(size, rng)
        earlier = image.copy()
        parts = [shapes.multirotor(rng), shapes.airplane(rng) if seed else shapes.bird(rng, 1), shapes.multirotor(rng)]
        objects = np.column_stack([np.multiply(_CENTRES, size), np.minimum(sides, 0.4 * min(size))])
        for part, (x, y, side) in zip(parts, objects, strict=True):
            shape = shapes.draw(part, shapes.View(rng.uniform(0.3, 1.2), rng.uniform(0.3, 0.6)))
            paste(image, shape, (x, y), math.ceil(side))
            paste(earlier, shape, (x - _MOTION_PX[0], y - _MOTION_PX[1]), math.ceil(side))
        scenes.append(Scene(image, earlier, objects))
    return scenes


def read_pictures(path: Path, lag: int) -> list[Picture]:
    """Return up to `MAX_PICTURES` from an image, a folder of images or the start of a video."""
    if not path.is_dir():
        return list(islice(_pictures_in(path, lag), MAX_PICTURES))
    files = sorted(file for file in path.rglob("*") if is_image(file) and not file.name.startswith("."))
    if not files:
        raise InputError(f"there is no image in {path}")
    chosen = files[:: math.ceil(len(files) / MAX_PICTURES)]
    return [picture for file in chosen for picture in _pictures_in(file, lag)]


def scenes_from(pictures: Sequence[Picture], size: Size) -> list[Scene]:
    """Return each picture whole, scaled to fit `size`, and then its unscaled tiles, which show small objects."""
    by_turns = chain.from_iterable(zip_longest(*(_parts(picture, size) for picture in pictures)))
    return list(islice(filter(None, by_turns), MAX_SCENES))


def _pictures_in(file: Path, lag: int) -> Iterator[Picture]:
    step = _VIDEO_STEP + lag
    with closing(read_frames(file)) as frames:  # type: ignore[type-var]
        for frame in frames:
            if frame.number % step == 0:
                earlier = to_pil(frame.image)
            if frame.number % step == lag or is_image(file):
                yield to_pil(frame.image), earlier


def _parts(picture: Picture, size: Size) -> Iterator[Scene]:
    image, earlier = picture
    scale = min(size[0] / image.width, size[1] / image.height)
    fitted = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    yield Scene(image.resize(fitted), earlier.resize(fitted))
    if scale == 1:
        return
    width, height = map(min, size, image.size)
    corners = [
        (x, y)
        for y in spread_starts(image.height, height, TILE_OVERLAP * height)
        for x in spread_starts(image.width, width, TILE_OVERLAP * width)
    ]
    # People aim at their subject, so the middle is the likeliest part.
    middle = (image.width - width) / 2, (image.height - height) / 2
    for x, y in sorted(corners, key=lambda corner: math.dist(corner, middle)):
        tile = (x, y, x + width, y + height)
        yield Scene(image.crop(tile), earlier.crop(tile))
