"""Generate indoor backgrounds: furniture, lamps, people and overlaid text, and nothing that flies."""

from collections.abc import Callable

import cv2
import numpy as np

from drone_edge.starter.synthesis import clutter
from drone_edge.starter.synthesis.clutter import SIDE_PX
from drone_edge.starter.synthesis.randomness import log_uniform, pick


class _Pen:
    """Draws one object at a random position and size. Coordinates are from that position, in units of that size."""

    def __init__(self, image: np.ndarray, rng: np.random.Generator) -> None:
        self._image = image
        self._origin = rng.uniform(0, SIDE_PX, 2)
        self._size = log_uniform(10, 130, rng)
        self.grey_level = rng.uniform(0, 255)

    def _points(self, *points: tuple[float, float]) -> np.ndarray:
        return (self._origin + self._size * np.array(points)).astype(np.int32)

    def line(self, width: float, *points: tuple[float, float]) -> None:
        thickness = max(1, round(width * self._size))
        cv2.polylines(self._image, [self._points(*points)], False, self.grey_level, thickness, cv2.LINE_AA)

    def polygon(self, *points: tuple[float, float]) -> None:
        cv2.fillPoly(self._image, [self._points(*points)], self.grey_level, cv2.LINE_AA)

    def rectangle(self, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon((left, top), (right, top), (right, bottom), (left, bottom))

    def ellipse(self, x: float, y: float, radius_x: float, radius_y: float) -> None:
        radii = (round(radius_x * self._size), round(radius_y * self._size))
        centre = self._points((x, y))[0].tolist()
        cv2.ellipse(self._image, centre, radii, 0, 0, 360, self.grey_level, -1, cv2.LINE_AA)


def generate(rng: np.random.Generator) -> np.ndarray:
    """Draw one room."""
    wall = clutter.fractal_noise(rng, rng.uniform(70, 220), rng.uniform(3, 30), octaves=3)
    image = wall.clip(0, 255).astype(np.uint8)
    drawers: list[Callable] = [_shelves, _table, _chair, _lamp, _lamp, _fixture, _fixture, _person, _reticle]
    for _ in range(rng.integers(5, 25)):
        pick(drawers, rng)(_Pen(image, rng), rng)
    shaded = image + clutter.fractal_noise(rng, 0, rng.uniform(1, 10), octaves=8)
    return cv2.GaussianBlur(shaded, (0, 0), rng.uniform(0.4, 1.4)).clip(0, 255).astype(np.uint8)


def _shelves(pen: _Pen, rng: np.random.Generator) -> None:
    for shelf in range(rng.integers(1, 4)):
        pen.line(0.05, (-1, 0.6 * shelf), (1, 0.6 * shelf))
        for left in rng.uniform(-1, 0.9, rng.integers(0, 12)):
            pen.grey_level = rng.uniform(0, 255)
            pen.rectangle(left, 0.6 * shelf - rng.uniform(0.1, 0.5), left + rng.uniform(0.04, 0.2), 0.6 * shelf)


def _table(pen: _Pen, rng: np.random.Generator) -> None:
    depth = rng.uniform(0.05, 0.3)
    height = rng.uniform(0.6, 1.2)
    pen.polygon((-0.8, -depth), (0.8, -depth), (1, 0), (-1, 0))
    for x, y in ((-0.95, 0), (0.95, 0), (-0.75, -depth), (0.75, -depth)):
        pen.line(0.06, (x, y), (x, y + height))


def _chair(pen: _Pen, rng: np.random.Generator) -> None:
    pen.ellipse(0, -0.7, 0.4, rng.uniform(0.2, 0.5))
    pen.ellipse(0, 0, 0.5, 0.12)
    for angle in rng.uniform(0, 2) + np.arange(5) * 1.257:
        pen.line(0.07, (0, -0.5), (0, 0.6), (0.5 * np.cos(angle), 0.7 + 0.15 * np.sin(angle)))


def _lamp(pen: _Pen, rng: np.random.Generator) -> None:
    """Draw a lampshade, or the arms of a chandelier or a ceiling fan, on a cord or a stand."""
    pen.line(rng.uniform(0.02, 0.1), (0, 0), (0, rng.choice([-1, -1, 1]) * rng.uniform(0.5, 3)))
    arms = rng.choice([0, 0, 3, 4, 5])
    tilt = rng.uniform(0.1, 0.5)
    bulb = rng.uniform(0, 0.15)
    if not arms:
        pen.polygon((-0.15, -0.2), (0.15, -0.2), (0.5, tilt), (-0.5, tilt))
    for angle in rng.uniform(0, 2) + np.linspace(0, 2 * np.pi, arms, endpoint=False):
        tip = (0.7 * np.cos(angle), 0.7 * tilt * np.sin(angle))
        pen.line(0.18 - bulb, (0, 0), tip)
        pen.ellipse(*tip, bulb, bulb)
    pen.grey_level = rng.choice([pen.grey_level, 255])
    pen.ellipse(0, 0.1, 0.2, 0.12)


def _fixture(pen: _Pen, rng: np.random.Generator) -> None:
    """Draw a painting, screen, switch, handle or ceiling light."""
    radius_x = rng.uniform(0.1, 0.7)
    radius_y = rng.uniform(0.05, 0.6)
    for fraction in (1, 0.8, 0.3)[: rng.integers(1, 4)]:
        if rng.random() < 0.3:
            pen.ellipse(0, 0, radius_x * fraction, radius_y * fraction)
        else:
            pen.rectangle(-radius_x * fraction, -radius_y * fraction, radius_x * fraction, radius_y * fraction)
        pen.grey_level = rng.uniform(0, 255)


def _person(pen: _Pen, rng: np.random.Generator) -> None:
    skin = rng.uniform(60, 220)
    hair = rng.uniform(0, 90)
    hands = rng.uniform((0.5, -0.3), (1.3, 2), (2, 2))
    pen.line(0.8, (0, 0.9), (0, 1.8))
    for side, (x, y) in zip((-1, 1), hands, strict=True):
        pen.line(0.25, (0.4 * side, 0.7), (0.75 * side, 1.3), (x * side, y))
        pen.line(0.32, (0.2 * side, 2), (rng.uniform(0.1, 0.6) * side, 3.8))
    pen.grey_level = hair
    pen.ellipse(0, -0.08, 0.34, 0.4)
    pen.grey_level = skin
    pen.ellipse(0, 0.05, 0.3, 0.38)
    for side, (x, y) in zip((-1, 1), hands, strict=True):
        for finger in rng.normal((x * side, y - 0.2), 0.12, (5, 2)):
            pen.line(0.06, (x * side, y), finger)
    pen.grey_level = hair
    for x, y, radius_x, radius_y in ((-0.13, 0, 0.06, 0.03), (0.13, 0, 0.06, 0.03), (0, 0.25, 0.1, 0.02)):
        pen.ellipse(x, y, radius_x, radius_y)
        pen.line(0.02, (x - radius_x, y - 0.08), (x + radius_x, y - 0.08))


def _reticle(pen: _Pen, rng: np.random.Generator) -> None:
    pen.grey_level = rng.choice([0.0, 255.0])
    gap = rng.choice([0, 0.15])
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        pen.line(0.02, (gap * x, gap * y), (0.5 * x, 0.5 * y))
