"""Show one scene to a model in several places, and map its boxes back to the scene."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from drone_edge.model.spec import ModelSpec, Size

_LARGEST_CANVAS = (640, 512)  # for a model that takes any size
_SCENE_FRACTION = 0.8  # of the canvas's sides. The rest is room to move and enlarge the scene


@dataclass(frozen=True)
class View:
    """Where a scene goes on a canvas. The offset is in fractions of the canvas's sides."""

    offset: tuple[float, float] = (0, 0)
    scale: float = 1
    is_mirrored: bool = False

    def render(self, image: Image.Image, spec: ModelSpec) -> np.ndarray:
        """Return the canvas's RGB pixels."""
        padding = np.resize(spec.normalisation.padding, 3).clip(0, 255).round().astype(int).tolist()
        colour = tuple(padding[::-1] if spec.normalisation.colours == "bgr" else padding)
        canvas = Image.new("RGB", canvas_size(spec), colour)
        scaled = image.resize(self._scaled(image.size))
        canvas.paste(ImageOps.mirror(scaled) if self.is_mirrored else scaled, self._corner(canvas.size))
        return np.asarray(canvas)

    def to_scene(self, boxes: np.ndarray, scene_size: Size, canvas: Size) -> np.ndarray:
        """Return boxes on the canvas, shaped (n, 4), in the scene's pixels."""
        boxes = (boxes - self._corner(canvas) * 2) * np.tile(np.divide(scene_size, self._scaled(scene_size)), 2)
        if self.is_mirrored:
            boxes[:, [0, 2]] = scene_size[0] - boxes[:, [2, 0]]
        return boxes

    def _scaled(self, size: Size) -> Size:
        return round(size[0] * self.scale), round(size[1] * self.scale)

    def _corner(self, canvas: Size) -> Size:
        return round(self.offset[0] * canvas[0]), round(self.offset[1] * canvas[1])


PLAIN = View()
# Unequal shifts show swapped axes. Enlarging shows a size that does not scale.
# Mirroring shows a box that lies to one side of its object.
MOVED = (View(offset=(0.19, 0.09)), View(scale=1 / _SCENE_FRACTION, is_mirrored=True))


def canvas_size(spec: ModelSpec) -> Size:
    """Return the size of the input on which a model is tried."""
    return spec.padded((min(spec.size[0], _LARGEST_CANVAS[0]), min(spec.size[1], _LARGEST_CANVAS[1])))


def scene_size(spec: ModelSpec) -> Size:
    """Return the size of the largest scene that every view can show."""
    width, height = (max(1, int(side * _SCENE_FRACTION)) for side in canvas_size(spec))
    return width, height
