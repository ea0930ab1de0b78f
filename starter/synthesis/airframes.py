"""Describe more shapes for `shapes.draw`: drones with wings, racing and heavy multirotors, jets, and clutter."""

import math

import numpy as np
from numpy.typing import ArrayLike

from drone_edge.starter.synthesis.randomness import log_uniform
from drone_edge.synthetic.shapes import Part, ring


def delta_wing(rng: np.random.Generator) -> list[Part]:
    """Return a cropped delta with a tube for a body, a fin at each tip, and a propeller behind."""
    half_span = rng.uniform(0.65, 0.95)
    root = rng.uniform(0.3, 0.7)
    tip_chord = rng.uniform(0.05, 0.3)
    back = -rng.uniform(0.6, 0.75)
    fin_height = rng.uniform(0.08, 0.2)
    wing = [(0, root, 0), (half_span, back + tip_chord, 0), (half_span, back, 0), (0, back + rng.uniform(0, 0.08), 0)]
    fin = [(half_span, back + tip_chord + 0.05, 0), (half_span, back, fin_height), (half_span, back, -fin_height)]
    body = Part([(0, root + rng.uniform(0.15, 0.5), 0), (0, back - 0.1, 0.02)], rng.uniform(0.14, 0.26))
    return [body, *_surfaces(wing, 0.06, rng), *_surfaces(fin, 0.035, rng), _propeller(back - 0.2, 0.22, rng)]


def flying_wing(rng: np.random.Generator) -> list[Part]:
    """Return a swept wing with no tail."""
    sweepback = rng.uniform(0.3, 0.8)
    chord = rng.uniform(0.4, 0.7)
    tip_back = 0.4 - sweepback - rng.uniform(0.15, 0.3)
    wing = [(0, 0.4, 0), (1.1, 0.4 - sweepback, 0), (1.1, tip_back, 0), (0, 0.4 - chord, 0)]
    winglet = [wing[1], wing[2], (1.12, tip_back - 0.05, rng.uniform(0.05, 0.28))]
    body = Part([(0, rng.uniform(0.25, 0.55), 0), (0, 0.45 - chord, 0)], rng.uniform(0.1, 0.28))
    return [body, *_surfaces(wing, 0.05, rng), *_surfaces(winglet, 0.03, rng), _propeller(0.3 - chord, 0.18, rng)]


def straight_wing(rng: np.random.Generator) -> list[Part]:
    """Return a pod under a long wing. Its tail is on twin booms, or is a V on one thin boom."""
    chord = rng.uniform(0.14, 0.3)
    tail = -rng.uniform(0.6, 0.9)
    wing = [(0, 0.2, 0.05), (1.2, 0.18, 0.07), (1.2, 0.18 - chord * rng.uniform(0.6, 1), 0.07), (0, 0.2 - chord, 0.05)]
    pod = Part([(0, rng.uniform(0.35, 0.65), 0), (0, -rng.uniform(0, 0.2), 0)], rng.uniform(0.12, 0.22))
    parts = [pod, *_surfaces(wing, 0.035, rng)]
    has_twin_booms = rng.random() < 0.7
    boom_x = rng.uniform(0.2, 0.34) if has_twin_booms else 0
    apex = (0.3 - boom_x if not has_twin_booms else 0, rng.choice([0.03, 0.22]) if has_twin_booms else 0.22)
    stabiliser = [
        (boom_x, tail + 0.15, 0),
        (apex[0], tail + 0.12, apex[1]),
        (apex[0], tail, apex[1]),
        (boom_x, tail, 0),
    ]
    parts += _surfaces(stabiliser, 0.03, rng)
    parts += [Part([(side * boom_x, 0.15, 0.03), (side * boom_x, tail, 0)], 0.04) for side in (-1, 1)]
    return parts


def fpv_frame(rng: np.random.Generator) -> list[Part]:
    """Return a flat racing quadcopter, with a battery on top and perhaps a load beneath."""
    reach = np.array([rng.uniform(0.55, 0.7), rng.uniform(0.5, 0.7), 0])
    rotor_opacity = int(rng.uniform(15, 130))
    parts = [
        Part([(0, -0.4, 0.08), (0, 0.4, 0.08)], rng.uniform(0.2, 0.3), tone=90),
        Part([(0, -0.22, 0.27), (0, 0.2, 0.27)], rng.uniform(0.16, 0.3), tone=int(rng.uniform(0, 255))),
        Part([(0, -0.4, 0.1), (0, -0.65, rng.uniform(0.3, 0.6))], 0.035, tone=60),
    ]
    for corner in ((-1, -1, 0), (-1, 1, 0), (1, -1, 0), (1, 1, 0)):
        motor = reach * corner
        hub = motor + np.array([0, 0, 0.14])
        parts += [Part([motor * 0.1, motor], 0.08, tone=60), Part([motor, hub], 0.16, tone=150)]
        parts.append(Part(hub + ring(0.48), tone=220, opacity=rotor_opacity))
    if rng.random() < 0.4:
        parts.append(Part([(0, -0.4, -0.18), (0, rng.uniform(0.3, 0.9), -0.18)], rng.uniform(0.18, 0.32), tone=130))
    return parts


def heavy_multirotor(rng: np.random.Generator) -> list[Part]:
    """Return a multirotor with up to eight long arms, tall skids, and a tank or a camera."""
    arms = rng.choice([4, 6, 8])
    rotor_opacity = int(rng.uniform(10, 70))
    depth = rng.uniform(0.35, 0.75)
    parts = [
        Part([(0, -0.1, 0), (0, 0.1, 0)], rng.uniform(0.2, 0.35), tone=int(rng.uniform(40, 255))),
        Part([(0, 0, -0.15), (0, 0, -0.6 * depth)], rng.uniform(0.2, 0.4), tone=int(rng.uniform(40, 255))),
    ]
    for angle in (np.arange(arms) + 0.5) * math.tau / arms:
        motor = np.array([0.9 * math.cos(angle), 0.9 * math.sin(angle), 0.06])
        parts += [
            Part([np.zeros(3), motor], 0.055, tone=60),
            Part([motor - (0, 0, 0.1), np.add(motor, (0, 0, 0.06))], 0.1),
        ]
        parts.append(Part(np.add(motor, (0, 0, 0.1)) + ring(1.7 / arms), tone=100, opacity=rotor_opacity))
    for side in (-0.33, 0.33):
        parts.append(Part([(side / 2, 0, 0), (side, 0, -depth), (side, -0.35, -depth), (side, 0.35, -depth)], 0.04, 60))
    return parts


def jet(rng: np.random.Generator) -> list[Part]:
    """Return a crewed fighter: a long pointed nose, swept wings, a tailplane and one or two tall fins."""
    half_span = rng.uniform(0.6, 0.8)
    fin_x = rng.choice([0, 0.16])
    wing = [(0, 0.5, 0), (0.2, 0.05, 0), (half_span, -0.4, 0), (half_span, -0.52, 0), (0, -0.52, 0)]
    tailplane = [(0, -0.6, 0), (0.42, -0.92, 0), (0.42, -1.02, 0), (0, -0.95, 0)]
    fin = [(fin_x, -0.45, 0.05), (1.4 * fin_x, -0.85, 0.42), (1.4 * fin_x, -0.97, 0.42), (fin_x, -0.88, 0.05)]
    body = [Part([(0, 0.6, 0.04), (0, -0.9, 0)], rng.uniform(0.16, 0.24)), Part([(0, 0.6, 0), (0, 1.1, -0.03)], 0.08)]
    return body + [part for outline in (wing, tailplane, fin) for part in _surfaces(outline, 0.03, rng)]


def light_aircraft(rng: np.random.Generator) -> list[Part]:
    """Return a crewed propeller aircraft: a deep cabin, a straight wing, a tall fin and wheels."""
    height = rng.choice([-0.1, 0.14])
    wing = [(0, 0.3, height), (1.1, 0.26, height + 0.05), (1.1, 0.06, height + 0.05), (0, -0.02, height)]
    tailplane = [(0, -0.72, 0.04), (0.36, -0.8, 0.04), (0.36, -0.92, 0.04), (0, -0.95, 0.04)]
    fin = [(0, -0.6, 0.05), (0, -0.9, 0.38), (0, -1.02, 0.38), (0, -0.95, 0.05)]
    parts = [Part([(0, 0.55, 0), (0, -0.15, 0)], rng.uniform(0.22, 0.3)), Part([(0, 0, 0), (0, -0.9, 0.04)], 0.13)]
    parts += [Part([(0, 0.2, 0), (side, 0.2, -0.28)], 0.045, tone=80) for side in (-0.22, 0.22)]
    return parts + [part for outline in (wing, tailplane, fin) for part in _surfaces(outline, 0.04, rng)]


def flying_clutter(rng: np.random.Generator, phase: float) -> list[Part]:
    """Return a blurred insect, a streak of rain, a snowflake, a balloon, or litter in the wind."""
    choice = rng.random()
    if choice < 0.4:
        length = log_uniform(0.15, 1, rng) * (1 + 0.3 * math.sin(phase))
        direction = rng.normal(0, 0.6, 3) + 0.3 * math.cos(phase)
        wings = [Part([direction * t, direction * t + (0, 0, 0.3)], 0.2, opacity=70) for t in (-length, 0, length)]
        return [Part([-length * direction, length * direction], rng.uniform(0.15, 0.5)), *wings[: rng.integers(4)]]
    if choice < 0.65:
        length = log_uniform(0.05, 1, rng)
        return [Part([(0, 0, -length), (rng.normal(0, 0.2), 0, length)], log_uniform(0.1, 1.2, rng))]
    if choice < 0.8:
        ball = Part([(0, 0, 0.1), (0, 0, rng.uniform(-0.2, 0.1))], rng.uniform(0.8, 1.5))
        return [ball, Part([(0, 0, 0), (0.1, 0, -1.3)], rng.uniform(0.02, 0.15))]
    return [Part(rng.normal(0, 0.55, (rng.integers(3, 6), 3)), tone=int(rng.uniform(100, 255)))]


def _surfaces(outline: ArrayLike, thickness: float, rng: np.random.Generator) -> list[Part]:
    """Return a flat surface and its mirror image. Each has a rim, so that it shows when it is seen edge-on."""
    parts = []
    for side in (-1, 1):
        points = np.array(outline) * (side, 1, 1)
        tone = int(rng.uniform(170, 240))
        parts += [Part(points, tone=tone), Part([*points, points[0]], thickness, tone=tone)]
    return parts


def _propeller(y: float, radius: float, rng: np.random.Generator) -> Part:
    return Part(ring(radius)[:, [0, 2, 1]] + (0, y, 0), tone=100, opacity=int(rng.uniform(0, 60)))
