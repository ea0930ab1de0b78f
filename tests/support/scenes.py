"""Generated video of a drone or a bird in the sky."""

import math

import numpy as np
from PIL import Image

from drone_edge.synthetic import shapes
from drone_edge.synthetic.sky import backdrop, paste
from tests.support.models import frame_of

SIZE = (320, 224)
SKY = backdrop(SIZE, np.random.default_rng(1))


def drone(time_s):
    return shapes.draw(shapes.multirotor(np.random.default_rng(3)), shapes.View(0.3, 0.3, 0.1 * math.sin(2 * time_s)))


def bird(time_s):
    return shapes.draw(shapes.bird(np.random.default_rng(3), 22 * time_s), shapes.View(-1.2, 0.5))


def crossing(time_s):
    return 160 - 110 * math.cos(0.8 * time_s), 90 + 25 * math.sin(1.1 * time_s)


def arrays(shape, seconds, *, fps=30, place=crossing, side=26, scene=SKY):
    """Yield RGB arrays, with a sensor's grain."""
    grain = np.random.default_rng(0).integers(3, size=(scene.height + 9, scene.width, 1), dtype=np.uint8)
    for number in range(round(seconds * fps)):
        image = scene.copy()
        if shape:
            paste(image, shape(number / fps), place(number / fps), side)
        yield np.minimum(image, 250).astype(np.uint8) + grain[number % 9 :][: scene.height]


def film(shape, seconds, *, fps=30, **options):
    """Yield the same as frames."""
    return (frame_of(pixels, n, fps) for n, pixels in enumerate(arrays(shape, seconds, fps=fps, **options)))


def save_video(images, path, fps=30):
    from drone_edge.camera.writer import writing_video

    with writing_video(path) as write:
        for number, pixels in enumerate(images):
            write(Image.fromarray(pixels), number / fps)
    return path
