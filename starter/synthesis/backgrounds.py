"""Generate backgrounds with nothing flying in them, of kinds that the footage lacks."""

import cv2
import numpy as np

from drone_edge.starter.footage import NO_OBJECTS, Footage
from drone_edge.starter.synthesis import clutter, indoor
from drone_edge.starter.synthesis.randomness import pick


def generate_background(rng: np.random.Generator) -> Footage:
    """Draw an outdoor scene, a room or a city at night, in random colours."""
    draw = pick([*[clutter.outdoors] * 4, indoor.generate, clutter.city_lights], rng)
    luma = draw(rng).clip(0, 255).astype(np.uint8)
    levels = cv2.resize(luma, None, None, 0.5, 0.5, cv2.INTER_AREA)
    # Things of one brightness tend to share a colour.
    palette = rng.normal(128, rng.uniform(2, 14), (2, 5))
    chroma = np.dstack([np.interp(levels, np.linspace(0, 255, 5), colours) for colours in palette]).astype(np.uint8)
    is_outdoors = draw is clutter.outdoors
    return Footage(luma[None], chroma[None], [NO_OBJECTS], is_outdoors and rng.random() < 0.25, not is_outdoors)
