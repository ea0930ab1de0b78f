"""Hold all that scenes are made from: recorded and generated backgrounds, and recorded and drawn sprites."""

import math
from collections import defaultdict, deque

import numpy as np

from drone_edge.starter.classes import AIRPLANE, BIRD, CLUTTER, HELICOPTER, MULTIROTOR
from drone_edge.starter.footage import Footage
from drone_edge.starter.parallel import parallel_map
from drone_edge.starter.synthesis.backgrounds import generate_background
from drone_edge.starter.synthesis.drawing import draw_sprite
from drone_edge.starter.synthesis.randomness import Pools, log_uniform, pick, pick_from_pools
from drone_edge.starter.synthesis.sprites import Sprite, cut_out, cut_scrap

GENERATED_WEIGHT = 0.16  # of the generated backgrounds, where the recorded ones have about 1
GENERATED_BACKGROUNDS = 600
CUTS_PER_FRAME = 0.4
MAX_DOT_PX = 4.5
# These tuples are indexed by class id.
_DRAWN_FRACTIONS = (0.42, 1, 0.3, 0.42, 0.4, 0.6)
# The videos' drones are nearly all larger than their birds, which would teach that every dot is a bird.
_SHRINK_FRACTIONS = (0.55, 0, 0.12, 0.25, 0.3, 0)
# One rigid dot looks like any other. The videos have no drone so far away, so all rigid classes use the far aircraft.
_DOT_FRACTIONS = (0.1, 0.1, 0, 0.14, 0.1, 0)
_REDRAW_FRACTION = 0.04  # drawing is slow, so most sprites are used again
_KEPT_DRAWINGS = 600


class Library:
    """Gives random backgrounds and sprites."""

    def __init__(self, recorded: Pools[Footage], rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**32))
        generated = parallel_map(generate_background, GENERATED_BACKGROUNDS, seed)
        self.backgrounds = [*recorded, (GENERATED_WEIGHT, generated)]
        self.footage = [footage for _, pool in self.backgrounds for footage in pool]
        self._drawn: dict[tuple[int, bool], deque[Sprite]] = defaultdict(lambda: deque(maxlen=_KEPT_DRAWINGS))
        # The key is the class id, and whether the sprite is from a photo and whether it is thermal.
        self._cut: dict[tuple[int, bool, bool], list[Sprite]] = defaultdict(list)
        self._dots: list[Sprite] = []
        for footage, sprites in zip(self.footage, parallel_map(_cut_sprites, self.footage, seed), strict=True):
            for sprite in sprites:
                self._cut[sprite.class_id, footage.is_photo, footage.is_thermal].append(sprite)
                if sprite.class_id in (AIRPLANE, HELICOPTER) and sprite.span_px < MAX_DOT_PX:
                    self._dots.append(sprite)

    def background(self, rng: np.random.Generator) -> Footage:
        return pick_from_pools(self.backgrounds, rng)

    def forget_drawings(self) -> None:
        """Drop the drawn sprites that are kept for reuse, so that the next sprites depend only on their seed."""
        self._drawn.clear()

    def sprite(self, class_id: int, is_thermal: bool, rng: np.random.Generator) -> Sprite:
        """Return a sprite of this class, of any size."""
        if self._dots and rng.random() < _DOT_FRACTIONS[class_id]:
            dot = pick(self._dots, rng)
            return Sprite(dot.poses, dot.size, class_id)
        is_photo = not is_thermal and rng.random() < (0.4 if class_id in (MULTIROTOR, AIRPLANE, CLUTTER) else 0.2)
        cut = self._cut[class_id, is_photo, is_thermal] or self._cut[class_id, False, is_thermal]
        if not cut or rng.random() < _DRAWN_FRACTIONS[class_id]:
            drawn = self._drawn[class_id, is_thermal]
            if len(drawn) < 10 or rng.random() < _REDRAW_FRACTION:
                drawn.append(draw_sprite(class_id, is_thermal, rng))
            return pick(drawn, rng)
        sprite = pick(cut, rng)
        is_large = is_photo and class_id != CLUTTER and sprite.span_px > 20
        if not is_large and rng.random() >= _SHRINK_FRACTIONS[class_id]:
            return sprite
        smallest_px = 10 if is_large or class_id == BIRD else 2
        span_px = log_uniform(min(smallest_px, 0.8 * sprite.span_px), sprite.span_px, rng)
        return sprite.resized(span_px, 0.2 + rng.uniform(0.2, 0.6) * math.sqrt(1 - span_px / sprite.span_px))


def _cut_sprites(footage: Footage, rng: np.random.Generator) -> list[Sprite]:
    cuts = math.ceil(CUTS_PER_FRAME * len(footage.luma))
    return [sprite for cut in (cut_out, cut_scrap) for _ in range(cuts) if (sprite := cut(footage, rng))]
