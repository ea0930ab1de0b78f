"""Draw multirotors, birds and aircraft from any side, as grey-and-alpha images."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

SIDE_PX = 128
_PX_PER_UNIT = SIDE_PX / 2.8


@dataclass(frozen=True)
class Part:
    """A rod through its points, or a plate if it has no thickness. Axes: right, forward, up."""

    points: ArrayLike
    thickness: float = 0.0
    tone: int = 255
    opacity: int = 255


@dataclass(frozen=True)
class View:
    """How the object is turned, and how far above the camera's horizon it flies, in radians."""

    yaw: float
    elevation: float
    roll: float = 0.0


def multirotor(rng: np.random.Generator) -> list[Part]:
    """A drone about two units wide, of a random build."""
    arms = rng.choice([4, 4, 4, 4, 6])
    reach, rise = rng.uniform(0.7, 0.9), rng.uniform(0.0, 0.12)
    girth, length = rng.uniform(0.22, 0.48), rng.uniform(0.02, 0.25)
    arm_width, blur = rng.uniform(0.07, 0.18), int(rng.uniform(10, 110))
    parts = [Part([(0, -length, 0), (0, length, 0)], girth)]
    disc = _ring(1.6 / arms)
    for angle in (np.arange(arms) + 0.5) * math.tau / arms:
        motor = np.array([reach * math.cos(angle), reach * math.sin(angle), rise])
        hub = motor + np.array([0, 0, 0.13])
        parts += [
            Part([np.zeros(3), motor], arm_width, tone=int(rng.uniform(170, 255))),
            Part([motor - np.array([0, 0, 0.06]), hub], arm_width * 1.1, tone=200),
            Part(hub + disc, tone=150, opacity=blur),
        ]
    drop = rng.uniform(0.3, 0.65)
    if rng.random() < 0.65:
        splay = rng.uniform(0.22, 0.42)
        for side in (-1, 1):
            skid = [(0.15, -0.15, 0), (splay, -0.25, -drop), (splay, 0.25, -drop), (0.15, 0.15, 0)]
            parts.append(Part(np.array(skid) * (side, 1, 1), rng.uniform(0.04, 0.08), tone=220))
    if rng.random() < 0.7:
        camera = [(0, 0.05, -0.15), (0, 0.1, -0.65 * drop)]
        parts.append(Part(camera, rng.uniform(0.14, 0.28), tone=int(rng.uniform(0, 200))))
    return parts


def moulded_multirotor(rng: np.random.Generator) -> list[Part]:
    """A shop-bought drone about two units wide: a plump shell on tall legs, a flat folding one, or one with ducts."""
    build, blur = rng.choice(["plump", "folding", "ducted"], p=[0.55, 0.35, 0.1]), int(rng.uniform(5, 70))
    girth, length = (
        (rng.uniform(0.4, 0.58), 0.1) if build == "plump" else (rng.uniform(0.25, 0.4), rng.uniform(0.2, 0.4))
    )
    reach, arm_width = rng.uniform(0.52, 0.68), girth * rng.uniform(0.22, 0.38)
    drop, splay = rng.uniform(0.55, 0.8), rng.uniform(0.28, 0.4)
    parts = [Part([(0, -length, 0), (0, length, 0)], girth)]
    for side, end in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        motor = np.array([side * reach, end * reach, 0.1 * end if build == "folding" else 0.08])
        hub = motor + np.array([0, 0, 0.15])
        parts += [Part([motor * (0, 0.2, 0), motor], arm_width), Part([motor, hub], arm_width * 1.2, tone=210)]
        parts.append(Part(hub + _ring(0.55), tone=220, opacity=blur))
        if build == "plump":
            leg = np.array([(0.2, 0.2, -0.1), (splay, 0.3, -drop), (splay, 0, -drop)]) * (side, end, 1)
            parts += [Part([np.zeros(3), motor / 2], girth * 0.6), Part(leg, 0.06)]
        elif build == "folding":
            parts.append(Part([motor, motor - np.array([0, 0, 0.18 + 0.1 * end])], 0.06))
        else:
            parts.append(Part(motor + _ring(0.5), arm_width, tone=180))
    camera = (0, 0.1, -0.6 * drop) if build == "plump" else (0, length + 0.1, -0.12)
    return [*parts, Part([(0, camera[1], -0.1), camera], rng.uniform(0.16, 0.28), tone=int(rng.uniform(0, 230)))]


def helicopter(rng: np.random.Generator, turn: float) -> list[Part]:
    """A helicopter about two units long, of a random build, with its rotor `turn` radians round."""
    girth, tail, blades = rng.uniform(0.32, 0.5), rng.uniform(0.9, 1.25), rng.integers(2, 6)
    hub, blur = np.array([0, 0.1, girth / 2 + 0.16]), int(rng.uniform(40, 220))
    parts = [
        Part([(0, -0.1, 0), (0, rng.uniform(0.25, 0.5), -0.04)], girth),
        Part([(0, -0.1, girth / 2.5), (0, 0.15, girth / 2.5)], girth / 2, tone=170),
        Part([(0, 0, 0.05), (0, -tail, 0.1), (0, -tail - 0.1, rng.uniform(0.25, 0.45))], rng.uniform(0.07, 0.14)),
        Part([hub * (1, 1, 0), hub], 0.07, tone=90),
    ]
    for angle in turn + np.arange(blades) * math.tau / blades:
        parts.append(Part(hub + np.outer((0, 1.1), (math.cos(angle), math.sin(angle), 0.04)), 0.035, 60, blur))
    for side in (-0.22, 0.22) if rng.random() < 0.6 else ():
        parts.append(Part([(0, 0, 0), (side, -0.15, -0.8 * girth), (side, 0.45, -0.8 * girth)], 0.03, tone=90))
    return parts


def bird(rng: np.random.Generator, beat: float) -> list[Part]:
    """A bird about two units wide, of a random build, `beat` radians into its wing beat."""
    chord, sweep, tail = rng.uniform(0.2, 0.42), rng.uniform(0.0, 0.45), rng.uniform(0.35, 0.65)
    parts = [
        Part([(0, -0.2, 0), (0, 0.2, 0)], rng.uniform(0.16, 0.28), tone=220),
        Part([(0, 0.2, 0), (0, rng.uniform(0.3, 0.55), 0.03)], 0.11),
        Part([(0, 0, 0), (-0.13, -tail, 0), (0.13, -tail, 0)], tone=200),
        Part([(0, 0, 0), (0, -tail, 0)], 0.06, tone=200),
    ]
    inner, outer = 0.15 + 0.8 * math.sin(beat), 0.9 * math.sin(beat - 0.8)
    wrist = np.array([0.45 * math.cos(inner), 0.25, 0.45 * math.sin(inner)])
    tip = wrist + np.array([0.6 * math.cos(outer), -sweep, 0.6 * math.sin(outer)])
    back = np.array([0, -chord, 0])
    wing = np.array([(0, 0.18, 0), wrist, tip, tip + back / 3, wrist + back, (0, 0.15 - chord, 0)])
    for side in (-1, 1):
        outline = wing * (side, 1, 1)
        parts += [Part(outline, tone=200 + 30 * side), Part(outline[:3], 0.05)]
    return parts


def airplane(rng: np.random.Generator) -> list[Part]:
    """An airliner or a light aircraft about two units wide."""
    sweep, rise, chord = rng.uniform(0, 0.5), rng.uniform(0.02, 0.14), rng.uniform(0.2, 0.38)
    tail, girth, engines = rng.uniform(0.75, 1.05), rng.uniform(0.13, 0.24), rng.integers(3)
    fin = [(0, 0.3 - tail, 0), (0, -tail, rng.uniform(0.3, 0.45)), (0, -tail, 0)]
    parts = [Part([(0, rng.uniform(0.5, 0.95), 0), (0, -tail, 0.03)], girth), Part(fin), Part(fin, 0.03)]
    wing = np.array([(0, 0.2, -0.04), (1.1, 0.15 - sweep, rise), (1.1, 0.03 - sweep, rise), (0, 0.2 - chord, -0.04)])
    for side in (-1, 1):
        for outline in (wing * (side, 1, 1), wing * (0.35 * side, 0.5, 0.3) + (0, 0.1 - tail, 0.07)):
            parts += [Part(outline, tone=190), Part(outline[:2], 0.035, tone=190)]
        for out in (0.33, 0.62)[:engines]:
            parts.append(Part([(side * out, 0.1, -0.09), (side * out, 0.27, -0.09)], 0.11, tone=140))
    return parts


def draw(parts: list[Part], view: View) -> Image.Image:
    """An `LA` image `SIDE_PX` square, with the object's centre in the middle."""
    turn = _rotation(0, 2, view.roll) @ _rotation(1, 2, -view.elevation) @ _rotation(0, 1, view.yaw)
    placed = [(np.asarray(part.points, float) @ turn.T, part) for part in parts]
    # Solid parts go last, so that a blurred rotor never punches a hole in one.
    placed.sort(key=lambda pair: (pair[1].opacity, -pair[0][:, 1].mean()))
    image = Image.new("LA", (SIDE_PX, SIDE_PX))
    pen = ImageDraw.Draw(image)
    for points, part in placed:
        path = [(SIDE_PX / 2 + x * _PX_PER_UNIT, SIDE_PX / 2 - z * _PX_PER_UNIT) for x, _, z in points]
        ink, radius = (part.tone, part.opacity), part.thickness * _PX_PER_UNIT / 2
        if not radius:
            pen.polygon(path, ink)
            continue
        pen.line(path, ink, round(2 * radius))
        for x, y in path:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), ink)
    return image


def _ring(radius: float) -> np.ndarray:
    circle = np.linspace(0, math.tau, 16)
    return np.stack([np.cos(circle), np.sin(circle), 0 * circle], axis=1) * radius


def _rotation(first: int, second: int, angle: float) -> np.ndarray:
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[first, second], matrix[second, first] = -math.sin(angle), math.sin(angle)
    return matrix
