"""A sky over a forest, where birds cross and a drone flies in, hovers and leaves."""

import math

import numpy as np
from PIL import Image

from drone_edge.synthetic import shapes

DURATION_S = 12.0
# Seconds, then the drone's position as fractions of the width and height.
_WAYPOINTS = np.array([(2, 1.05, 0.2), (5.5, 0.55, 0.38), (8, 0.54, 0.37), (10.5, 0.35, -0.08)])


class SkyScene:
    """A generated video of three birds and a drone. The same size and seed always give the same images."""

    def __init__(self, size: tuple[int, int], seed: int = 0) -> None:
        self._size = size
        self._seed = seed
        rng = np.random.default_rng(seed)
        self._backdrop = backdrop(size, rng)
        self._drone = shapes.multirotor(rng)

    def drone_centre(self, time_s: float) -> tuple[float, float]:
        """Return the drone's centre in pixels, which may be outside the image."""
        x, y = (float(np.interp(time_s, _WAYPOINTS[:, 0], _WAYPOINTS[:, axis])) for axis in (1, 2))
        return x * self._size[0], y * self._size[1] + 1.5 * math.sin(2 * time_s)

    def render(self, time_s: float) -> np.ndarray:
        """Return the RGB pixels of the scene at a time."""
        image = self._backdrop.copy()
        for index in range(3):
            rng = np.random.default_rng([self._seed, index])
            x = (0.25 * index - 0.1 + time_s * rng.uniform(0.09, 0.13)) * self._size[0]
            y = (0.1 + 0.22 * index + 0.02 * math.sin(time_s + index)) * self._size[1]
            bird = shapes.bird(rng, phase=time_s * rng.uniform(18, 26))
            paste(image, shapes.draw(bird, shapes.View(-1.2, 0.5)), (x, y), int(rng.integers(20, 32)))
        drone = shapes.draw(self._drone, shapes.View(0.2 + 0.05 * time_s, 0.3, 0.08 * math.sin(time_s)))
        paste(image, drone, self.drone_centre(time_s), 30)
        return np.asarray(image)


def paste(image: Image.Image, shape: Image.Image, centre: tuple[float, float], side: int) -> None:
    """Paste a drawn shape onto an image as a dark silhouette, `side` pixels square."""
    opacity = shape.getchannel("A").resize((side, side), Image.Resampling.BOX)
    image.paste((45, 48, 56), (round(centre[0] - side / 2), round(centre[1] - side / 2)), opacity)


def backdrop(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Return a random background: a blue sky with clouds, over a line of trees."""

    def noise(columns: int, rows: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((rows, columns), np.float32))
        return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))[..., None]

    y_fraction = np.linspace(0, 1, size[1], dtype=np.float32)[:, None, None]
    sky = np.array([95, 145, 215], np.float32) + y_fraction * np.array([95, 65, 20], np.float32)
    cloud = sum(noise(4 << octave, 4 << octave) * 0.45**octave for octave in range(5))
    sky = sky + np.clip(0.3 * cloud, 0, 1) * (240 - sky)
    is_forest = y_fraction > 0.88 + 0.012 * noise(24, 1) + 0.004 * noise(160, 1)
    forest = np.array([44, 62, 40], np.float32) + 5 * noise(200, 120)
    return Image.fromarray(np.where(is_forest, forest, sky).astype(np.uint8))
