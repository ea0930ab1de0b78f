"""Generate backgrounds with nothing flying in them: clouds, trees, masts, furniture-like shapes and text."""

import string

import cv2
import numpy as np

from drone_edge.starter.synthesis.randomness import log_uniform

SIDE_PX = 512


def outdoors(rng: np.random.Generator) -> np.ndarray:
    """Draw clouds, with shapes and trees in front of them."""
    scene = fractal_noise(rng, rng.uniform(50, 210), rng.uniform(3, 45))
    for _ in range(rng.choice([0, 0, 6, 25, 120])):
        mask = _shape_mask(rng)
        paint = fractal_noise(rng, rng.uniform(0, 255), rng.uniform(0, 25), octaves=int(rng.integers(1, 8)))
        scene += (paint - scene) * (mask / np.float32(255))
    for _ in range(rng.choice([0, 0, 2, 5])):
        scene += (rng.choice([20, 50, 230]) - scene) * (_tree_mask(rng) / np.float32(255))
    return cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.3, 1.3))


def city_lights(rng: np.random.Generator) -> np.ndarray:
    """Draw a dark scene with rows of lamps, lit windows and signs."""
    lights = np.zeros((SIDE_PX, SIDE_PX), np.float32)
    horizon = rng.uniform(0, 0.5) * SIDE_PX
    for _ in range(round(log_uniform(15, 250, rng))):
        start = rng.uniform((0, horizon), SIDE_PX)
        step = rng.normal(0, 9, 2) * (1, rng.choice([0, 1]))
        size = rng.exponential(1.2, 2)
        for index in range(rng.choice([1, 1, 2, 4, 9])):
            corner = start + index * step
            cv2.rectangle(lights, corner.astype(int), (corner + size).astype(int), log_uniform(60, 900, rng), -1)
    glow = cv2.GaussianBlur(lights, (0, 0), rng.uniform(0.5, 1.2)) + cv2.GaussianBlur(lights, (0, 0), rng.uniform(2, 6))
    return outdoors(rng) * rng.uniform(0.05, 0.3) + glow


def small_cloud(side: int, is_thermal: bool, rng: np.random.Generator) -> np.ndarray:
    """Draw one small cloud, as brightness to add to a square image."""
    cloud = np.zeros((side, side), np.float32)
    centre = rng.uniform(0, side, 2)
    size = rng.uniform(3, 16)
    for _ in range(rng.integers(2, 9)):
        x, y = rng.normal(centre, (size, size / 4)).astype(int).tolist()
        radii = (rng.uniform(0.4, 1.1) * size * np.array([1.4, 0.8])).astype(int).tolist()
        cv2.ellipse(cloud, (x, y), radii, 0, 0, 360, rng.uniform(0.6, 1), -1)
    brightness = rng.uniform(40, 400) if is_thermal else rng.uniform(-25, 70)
    return cv2.GaussianBlur(cloud, (0, 0), rng.uniform(1, 3)) * np.float32(brightness)


def _tree_mask(rng: np.random.Generator) -> np.ndarray:
    """Draw bare branches in any direction. They end in buds or leaves that look like small birds."""
    mask = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    leaf_px = rng.uniform(0, 3.5)
    branches = [(rng.uniform(0, SIDE_PX, 2), rng.uniform(0, 2 * np.pi), rng.uniform(25, 70))]
    while branches:
        start, angle, length = branches.pop()
        end = start + length * np.array([np.cos(angle), np.sin(angle)])
        tip = end.astype(int).tolist()
        opacity = min(255, 40 + 8 * length)
        cv2.line(mask, start.astype(int).tolist(), tip, opacity, max(1, int(length / 14)), cv2.LINE_AA)
        if length > 12:
            branches += [
                (end, rng.normal(angle, 0.5), length * rng.uniform(0.55, 0.85)) for _ in range(rng.integers(2, 4))
            ]
        elif leaf_px > 1 and rng.random() < 0.5:
            radii = (int(leaf_px), int(leaf_px * 0.7))
            cv2.ellipse(mask, tip, radii, rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
    return mask


def fractal_noise(rng: np.random.Generator, mean: float, amplitude: float, octaves: int = 6) -> np.ndarray:
    """Return a square of smooth noise that looks like cloud. More octaves add finer detail."""
    field = rng.standard_normal((3, 3), np.float32)
    persistence = rng.uniform(0.4, 0.75)
    for octave in range(1, octaves):
        field = cv2.pyrUp(field)
        field += rng.standard_normal(field.shape, np.float32) * persistence**octave
    field = cv2.resize(field, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_CUBIC)
    return np.float32(mean) + np.float32(amplitude) * field


def _shape_mask(rng: np.random.Generator) -> np.ndarray:
    """Draw one rectangle, ellipse, polygon, line, mast or piece of text."""
    mask = np.zeros((SIDE_PX, SIDE_PX), np.uint8)
    x, y = rng.integers(0, SIDE_PX, 2).tolist()
    width, height = np.exp(rng.uniform(np.log(7), np.log(200), 2)).astype(int).tolist()
    choice = rng.integers(6)
    if choice == 0:
        cv2.rectangle(mask, (x, y), (x + width, y + height), 255, int(rng.choice([-1, -1, 2])))
    elif choice == 1:
        cv2.ellipse(mask, (x, y), (width, height), rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
    elif choice == 2:
        corners = (rng.normal((x, y), width + 20, (rng.integers(3, 7), 2))).astype(np.int32)
        cv2.fillPoly(mask, [corners], 255, cv2.LINE_AA)
    elif choice == 3:
        end = rng.integers(0, SIDE_PX, 2).tolist()
        cv2.line(mask, (x, y), end, 255, int(rng.integers(1, 5)), cv2.LINE_AA)
    elif choice == 4:  # a mast with cross-bars or lamps
        cv2.line(mask, (x, y), (x, SIDE_PX), 255, int(rng.integers(1, 6)), cv2.LINE_AA)
        for drop in rng.integers(0, 40, rng.integers(0, 4)).tolist():
            left, right = rng.integers(0, 18, 2).tolist()
            cv2.line(mask, (x - left, y + drop), (x + right, y + drop), 255, int(rng.integers(1, 7)))
    else:
        text = "".join(rng.choice(list(string.ascii_letters + string.digits * 4 + " :-+."), rng.integers(1, 16)))
        cv2.putText(mask, text, (x, y), int(rng.integers(0, 5)), rng.uniform(0.3, 1.4), 255, int(rng.integers(1, 3)))
    return mask
