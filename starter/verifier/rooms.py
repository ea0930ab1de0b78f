"""Generated rooms: furniture, lamps, people and overlaid text, and nothing that flies."""

from collections.abc import Callable

import cv2
import numpy as np

from starter import clutter
from starter.chance import log_uniform, pick
from starter.clutter import SIDE_PX


class _Pen:
    """Draws round one place, in units of the thing's size."""

    def __init__(self, scene: np.ndarray, rng: np.random.Generator) -> None:
        self._scene, self._at, self._size = scene, rng.uniform(0, SIDE_PX, 2), log_uniform(10, 130, rng)
        self.ink = rng.uniform(0, 255)

    def _points(self, *points: tuple[float, float]) -> np.ndarray:
        return (self._at + self._size * np.array(points)).astype(np.int32)

    def line(self, width: float, *points: tuple[float, float]) -> None:
        thickness = max(1, round(width * self._size))
        cv2.polylines(self._scene, [self._points(*points)], False, self.ink, thickness, cv2.LINE_AA)

    def plate(self, *points: tuple[float, float]) -> None:
        cv2.fillPoly(self._scene, [self._points(*points)], self.ink, cv2.LINE_AA)

    def block(self, left: float, top: float, right: float, bottom: float) -> None:
        self.plate((left, top), (right, top), (right, bottom), (left, bottom))

    def oval(self, x: float, y: float, across: float, down: float) -> None:
        radii = (round(across * self._size), round(down * self._size))
        cv2.ellipse(self._scene, self._points((x, y))[0].tolist(), radii, 0, 0, 360, self.ink, -1, cv2.LINE_AA)


def generate(rng: np.random.Generator) -> np.ndarray:
    scene = clutter.clouds(rng, rng.uniform(70, 220), rng.uniform(3, 30), octaves=3).clip(0, 255).astype(np.uint8)
    things: list[Callable] = [_shelves, _table, _chair, _lamp, _lamp, _fitting, _fitting, _person, _reticle]
    for _ in range(rng.integers(5, 25)):
        pick(things, rng)(_Pen(scene, rng), rng)
    lit = scene + clutter.clouds(rng, 0, rng.uniform(1, 10), octaves=8)
    return cv2.GaussianBlur(lit, (0, 0), rng.uniform(0.4, 1.4)).clip(0, 255).astype(np.uint8)


def _shelves(pen: _Pen, rng: np.random.Generator) -> None:
    for level in range(rng.integers(1, 4)):
        pen.line(0.05, (-1, 0.6 * level), (1, 0.6 * level))
        for left in rng.uniform(-1, 0.9, rng.integers(0, 12)):
            pen.ink = rng.uniform(0, 255)
            pen.block(left, 0.6 * level - rng.uniform(0.1, 0.5), left + rng.uniform(0.04, 0.2), 0.6 * level)


def _table(pen: _Pen, rng: np.random.Generator) -> None:
    depth, height = rng.uniform(0.05, 0.3), rng.uniform(0.6, 1.2)
    pen.plate((-0.8, -depth), (0.8, -depth), (1, 0), (-1, 0))
    for x, y in ((-0.95, 0), (0.95, 0), (-0.75, -depth), (0.75, -depth)):
        pen.line(0.06, (x, y), (x, y + height))


def _chair(pen: _Pen, rng: np.random.Generator) -> None:
    pen.oval(0, -0.7, 0.4, rng.uniform(0.2, 0.5))
    pen.oval(0, 0, 0.5, 0.12)
    for angle in rng.uniform(0, 2) + np.arange(5) * 1.257:
        pen.line(0.07, (0, -0.5), (0, 0.6), (0.5 * np.cos(angle), 0.7 + 0.15 * np.sin(angle)))


def _lamp(pen: _Pen, rng: np.random.Generator) -> None:
    """A shade, or the arms of a chandelier or a ceiling fan, on a cord or a stand."""
    pen.line(rng.uniform(0.02, 0.1), (0, 0), (0, rng.choice([-1, -1, 1]) * rng.uniform(0.5, 3)))
    arms, tilt, bulb = rng.choice([0, 0, 3, 4, 5]), rng.uniform(0.1, 0.5), rng.uniform(0, 0.15)
    if not arms:
        pen.plate((-0.15, -0.2), (0.15, -0.2), (0.5, tilt), (-0.5, tilt))
    for angle in rng.uniform(0, 2) + np.linspace(0, 2 * np.pi, arms, endpoint=False):
        pen.line(0.18 - bulb, (0, 0), tip := (0.7 * np.cos(angle), 0.7 * tilt * np.sin(angle)))
        pen.oval(*tip, bulb, bulb)
    pen.ink = rng.choice([pen.ink, 255])
    pen.oval(0, 0.1, 0.2, 0.12)


def _fitting(pen: _Pen, rng: np.random.Generator) -> None:
    """An image, screen, switch, handle or ceiling light."""
    across, down = rng.uniform(0.1, 0.7), rng.uniform(0.05, 0.6)
    for share in (1, 0.8, 0.3)[: rng.integers(1, 4)]:
        if rng.random() < 0.3:
            pen.oval(0, 0, across * share, down * share)
        else:
            pen.block(-across * share, -down * share, across * share, down * share)
        pen.ink = rng.uniform(0, 255)


def _person(pen: _Pen, rng: np.random.Generator) -> None:
    skin, hair, hands = rng.uniform(60, 220), rng.uniform(0, 90), rng.uniform((0.5, -0.3), (1.3, 2), (2, 2))
    pen.line(0.8, (0, 0.9), (0, 1.8))
    for side, (x, y) in zip((-1, 1), hands, strict=True):
        pen.line(0.25, (0.4 * side, 0.7), (0.75 * side, 1.3), (x * side, y))
        pen.line(0.32, (0.2 * side, 2), (rng.uniform(0.1, 0.6) * side, 3.8))
    pen.ink = hair
    pen.oval(0, -0.08, 0.34, 0.4)
    pen.ink = skin
    pen.oval(0, 0.05, 0.3, 0.38)
    for side, (x, y) in zip((-1, 1), hands, strict=True):
        for finger in rng.normal((x * side, y - 0.2), 0.12, (5, 2)):
            pen.line(0.06, (x * side, y), finger)
    pen.ink = hair
    for x, y, across, down in ((-0.13, 0, 0.06, 0.03), (0.13, 0, 0.06, 0.03), (0, 0.25, 0.1, 0.02)):
        pen.oval(x, y, across, down)
        pen.line(0.02, (x - across, y - 0.08), (x + across, y - 0.08))


def _reticle(pen: _Pen, rng: np.random.Generator) -> None:
    pen.ink, gap = rng.choice([0.0, 255.0]), rng.choice([0, 0.15])
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        pen.line(0.02, (gap * x, gap * y), (0.5 * x, 0.5 * y))
