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
    """One piece of a 3D shape: a thick line through its points, or a polygon if it has no thickness.

    The axes are right, forward and up. `tone` is its grey level.
    """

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
    """Return the parts of a random drone, about two units wide."""
    arms = rng.choice([4, 4, 4, 4, 6])
    reach = rng.uniform(0.7, 0.9)
    rise = rng.uniform(0.0, 0.12)
    body_width = rng.uniform(0.22, 0.48)
    length = rng.uniform(0.02, 0.25)
    arm_width = rng.uniform(0.07, 0.18)
    rotor_opacity = int(rng.uniform(10, 110))
    parts = [Part([(0, -length, 0), (0, length, 0)], body_width)]
    disc = ring(1.6 / arms)
    for angle in (np.arange(arms) + 0.5) * math.tau / arms:
        motor = np.array([reach * math.cos(angle), reach * math.sin(angle), rise])
        hub = motor + np.array([0, 0, 0.13])
        parts += [
            Part([np.zeros(3), motor], arm_width, tone=int(rng.uniform(170, 255))),
            Part([motor - np.array([0, 0, 0.06]), hub], arm_width * 1.1, tone=200),
            Part(hub + disc, tone=150, opacity=rotor_opacity),
        ]
    leg_height = rng.uniform(0.3, 0.65)
    if rng.random() < 0.65:
        leg_spread = rng.uniform(0.22, 0.42)
        for side in (-1, 1):
            skid = [
                (0.15, -0.15, 0),
                (leg_spread, -0.25, -leg_height),
                (leg_spread, 0.25, -leg_height),
                (0.15, 0.15, 0),
            ]
            parts.append(Part(np.array(skid) * (side, 1, 1), rng.uniform(0.04, 0.08), tone=220))
    if rng.random() < 0.7:
        camera = [(0, 0.05, -0.15), (0, 0.1, -0.65 * leg_height)]
        parts.append(Part(camera, rng.uniform(0.14, 0.28), tone=int(rng.uniform(0, 200))))
    return parts


def moulded_multirotor(rng: np.random.Generator) -> list[Part]:
    """Return the parts of a random consumer drone, about two units wide.

    It has a round shell on tall legs, or a flat folding body, or ducted rotors.
    """
    style = rng.choice(["round", "folding", "ducted"], p=[0.55, 0.35, 0.1])
    rotor_opacity = int(rng.uniform(5, 70))
    if style == "round":
        body_width = rng.uniform(0.4, 0.58)
        length = 0.1
    else:
        body_width = rng.uniform(0.25, 0.4)
        length = rng.uniform(0.2, 0.4)
    reach = rng.uniform(0.52, 0.68)
    arm_width = body_width * rng.uniform(0.22, 0.38)
    leg_height = rng.uniform(0.55, 0.8)
    leg_spread = rng.uniform(0.28, 0.4)
    parts = [Part([(0, -length, 0), (0, length, 0)], body_width)]
    for side, end in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        motor = np.array([side * reach, end * reach, 0.1 * end if style == "folding" else 0.08])
        hub = motor + np.array([0, 0, 0.15])
        parts += [Part([motor * (0, 0.2, 0), motor], arm_width), Part([motor, hub], arm_width * 1.2, tone=210)]
        parts.append(Part(hub + ring(0.55), tone=220, opacity=rotor_opacity))
        if style == "round":
            leg = np.array([(0.2, 0.2, -0.1), (leg_spread, 0.3, -leg_height), (leg_spread, 0, -leg_height)]) * (
                side,
                end,
                1,
            )
            parts += [Part([np.zeros(3), motor / 2], body_width * 0.6), Part(leg, 0.06)]
        elif style == "folding":
            parts.append(Part([motor, motor - np.array([0, 0, 0.18 + 0.1 * end])], 0.06))
        else:
            parts.append(Part(motor + ring(0.5), arm_width, tone=180))
    camera = (0, 0.1, -0.6 * leg_height) if style == "round" else (0, length + 0.1, -0.12)
    return [*parts, Part([(0, camera[1], -0.1), camera], rng.uniform(0.16, 0.28), tone=int(rng.uniform(0, 230)))]


def helicopter(rng: np.random.Generator, phase: float) -> list[Part]:
    """Return the parts of a random helicopter, about two units long, with its rotor turned by `phase` radians."""
    body_width = rng.uniform(0.32, 0.5)
    tail_length = rng.uniform(0.9, 1.25)
    blades = rng.integers(2, 6)
    hub = np.array([0, 0.1, body_width / 2 + 0.16])
    rotor_opacity = int(rng.uniform(40, 220))
    parts = [
        Part([(0, -0.1, 0), (0, rng.uniform(0.25, 0.5), -0.04)], body_width),
        Part([(0, -0.1, body_width / 2.5), (0, 0.15, body_width / 2.5)], body_width / 2, tone=170),
        Part(
            [(0, 0, 0.05), (0, -tail_length, 0.1), (0, -tail_length - 0.1, rng.uniform(0.25, 0.45))],
            rng.uniform(0.07, 0.14),
        ),
        Part([hub * (1, 1, 0), hub], 0.07, tone=90),
    ]
    for angle in phase + np.arange(blades) * math.tau / blades:
        blade = hub + np.outer((0, 1.1), (math.cos(angle), math.sin(angle), 0.04))
        parts.append(Part(blade, 0.035, tone=60, opacity=rotor_opacity))
    if rng.random() < 0.6:
        for side in (-0.22, 0.22):
            parts.append(
                Part([(0, 0, 0), (side, -0.15, -0.8 * body_width), (side, 0.45, -0.8 * body_width)], 0.03, tone=90)
            )
    return parts


def bird(rng: np.random.Generator, phase: float) -> list[Part]:
    """Return the parts of a random bird, about two units wide, `phase` radians into its wing beat."""
    chord = rng.uniform(0.2, 0.42)
    sweepback = rng.uniform(0.0, 0.45)
    tail_length = rng.uniform(0.35, 0.65)
    parts = [
        Part([(0, -0.2, 0), (0, 0.2, 0)], rng.uniform(0.16, 0.28), tone=220),
        Part([(0, 0.2, 0), (0, rng.uniform(0.3, 0.55), 0.03)], 0.11),
        Part([(0, 0, 0), (-0.13, -tail_length, 0), (0.13, -tail_length, 0)], tone=200),
        Part([(0, 0, 0), (0, -tail_length, 0)], 0.06, tone=200),
    ]
    inner_angle = 0.15 + 0.8 * math.sin(phase)
    outer_angle = 0.9 * math.sin(phase - 0.8)
    wrist = np.array([0.45 * math.cos(inner_angle), 0.25, 0.45 * math.sin(inner_angle)])
    tip = wrist + np.array([0.6 * math.cos(outer_angle), -sweepback, 0.6 * math.sin(outer_angle)])
    back = np.array([0, -chord, 0])
    wing = np.array([(0, 0.18, 0), wrist, tip, tip + back / 3, wrist + back, (0, 0.15 - chord, 0)])
    for side in (-1, 1):
        outline = wing * (side, 1, 1)
        parts += [Part(outline, tone=200 + 30 * side), Part(outline[:3], 0.05)]
    return parts


def airplane(rng: np.random.Generator) -> list[Part]:
    """Return the parts of a random airliner or light aircraft, about two units wide."""
    sweepback = rng.uniform(0, 0.5)
    rise = rng.uniform(0.02, 0.14)
    chord = rng.uniform(0.2, 0.38)
    tail_length = rng.uniform(0.75, 1.05)
    body_width = rng.uniform(0.13, 0.24)
    engines = rng.integers(3)
    fin = [(0, 0.3 - tail_length, 0), (0, -tail_length, rng.uniform(0.3, 0.45)), (0, -tail_length, 0)]
    parts = [Part([(0, rng.uniform(0.5, 0.95), 0), (0, -tail_length, 0.03)], body_width), Part(fin), Part(fin, 0.03)]
    wing = np.array(
        [(0, 0.2, -0.04), (1.1, 0.15 - sweepback, rise), (1.1, 0.03 - sweepback, rise), (0, 0.2 - chord, -0.04)]
    )
    for side in (-1, 1):
        tailplane = wing * (0.35 * side, 0.5, 0.3) + (0, 0.1 - tail_length, 0.07)
        for outline in (wing * (side, 1, 1), tailplane):
            parts += [Part(outline, tone=190), Part(outline[:2], 0.035, tone=190)]
        for engine_x in (0.33, 0.62)[:engines]:
            parts.append(Part([(side * engine_x, 0.1, -0.09), (side * engine_x, 0.27, -0.09)], 0.11, tone=140))
    return parts


def draw(parts: list[Part], view: View) -> Image.Image:
    """Return the parts drawn in an `LA` image `SIDE_PX` square, with the object's centre in the middle."""
    rotation = _rotation(0, 2, view.roll) @ _rotation(1, 2, -view.elevation) @ _rotation(0, 1, view.yaw)
    placed = [(np.asarray(part.points, float) @ rotation.T, part) for part in parts]
    # Solid parts go last, so that a blurred rotor never overwrites one.
    placed.sort(key=lambda pair: (pair[1].opacity, -pair[0][:, 1].mean()))
    image = Image.new("LA", (SIDE_PX, SIDE_PX))
    pen = ImageDraw.Draw(image)
    for points, part in placed:
        path = [(SIDE_PX / 2 + x * _PX_PER_UNIT, SIDE_PX / 2 - z * _PX_PER_UNIT) for x, _, z in points]
        colour = (part.tone, part.opacity)
        radius = part.thickness * _PX_PER_UNIT / 2
        if not radius:
            pen.polygon(path, colour)
            continue
        pen.line(path, colour, round(2 * radius))
        for x, y in path:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return image


def ring(radius: float) -> np.ndarray:
    circle = np.linspace(0, math.tau, 16)
    return np.stack([np.cos(circle), np.sin(circle), 0 * circle], axis=1) * radius


def _rotation(first: int, second: int, angle: float) -> np.ndarray:
    """Return the matrix of a rotation in the plane of two axes."""
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[first, second] = -math.sin(angle)
    matrix[second, first] = math.sin(angle)
    return matrix
