"""Choose the tracks that get a crop: every likely drone, and a bounded number of the rest."""

import heapq
import math
from collections.abc import Sequence

from drone_edge.tracking.track import Track

LIKELY_PRIORITY = 0.5  # a track of this priority gets its crop however busy the scene is
UNLIKELY_PER_MEGAPIXEL = 5  # raising it follows more birds, cars and snowflakes, on more canvases
LOST_AFTER_MISSES = 6
LOST_EVERY_FRAMES = 3  # how often a lost track is due a crop
# What a track is worth besides its priority.
_SCORE_WEIGHT = 0.25
_FAINT_WORTH = 0.05


def choose_tracks(tracks: Sequence[Track], time_s: float, megapixels: float) -> list[Track]:
    """Return the tracks to crop in the next frame. Those that are left out soon expire, and the sweep finds them again."""
    likely = []
    others = []
    for track in tracks:
        if _is_due(track, time_s):
            (likely if _is_likely(track) else others).append(track)
    budget = math.ceil(UNLIKELY_PER_MEGAPIXEL * megapixels)
    return likely + (others if len(others) <= budget else heapq.nlargest(budget, others, key=_worth))


def _is_due(track: Track, time_s: float) -> bool:
    misses = track.matched.misses
    return track.crop_due_s <= time_s and (misses <= LOST_AFTER_MISSES or misses % LOST_EVERY_FRAMES == 0)


def _is_likely(track: Track) -> bool:
    """Return whether a track has an open alert, or is a likely drone that has just been detected."""
    is_recent = track.detected.hits > 0 and track.detected.misses <= LOST_AFTER_MISSES
    return track.priority == math.inf or (is_recent and track.priority >= LIKELY_PRIORITY)


def _worth(track: Track) -> float:
    if not track.detected.hits:
        return _FAINT_WORTH / (1 + track.matched.misses)
    return (track.priority + _SCORE_WEIGHT * track.latest_score) / (1 + track.matched.misses)
