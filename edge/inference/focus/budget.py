"""Choose the tracks that get a crop: every one that is likely to matter, and a bounded number of the rest."""

import heapq
import math
from collections.abc import Collection, Sequence

from drone_edge.tracking.track import Track

# A track that reaches either of these gets its crop however busy the scene is.
LIKELY_PRIORITY = 0.5
CLEAR_SCORE = 0.65
# Doubtful tracks get the crops that those leave. Raising either follows more far birds, cars and snowflakes.
TRACKS_PER_MEGAPIXEL = 8  # about what fits on a canvas beside the sweep
MIN_DOUBTFUL_PER_MEGAPIXEL = 3

# The longer a track has been missed, the more seldom it is due a crop.
LOST_AFTER_MISSES = 6
LOST_EVERY_FRAMES = 3
STALE_AFTER_MISSES = 30
STALE_EVERY_FRAMES = 9

# Among more tracks than this, the steady ones get a crop on every second frame, and are predicted in between.
MAX_TRACKS_IN_EVERY_FRAME = 4
STEADY_HITS = 5  # in a row
MAX_PREDICTED_S = 0.07  # at a lower frame rate, every box is measured

# What a doubtful track is worth, beside its priority.
_SCORE_WEIGHT = 0.25
_FAINT_WORTH = 0.05


def choose_tracks(tracks: Sequence[Track], time_s: float, megapixels: float) -> list[Track]:
    """Return the tracks to crop in the next frame. One that is left out expires, and the sweep finds it again."""
    certain: list[Track] = []
    doubtful: list[Track] = []
    for track in tracks:
        if _is_due(track, time_s):
            (certain if _always_gets_crop(track) else doubtful).append(track)
    budget = max(TRACKS_PER_MEGAPIXEL * megapixels - len(certain), MIN_DOUBTFUL_PER_MEGAPIXEL * megapixels)
    return certain + heapq.nlargest(math.ceil(budget), doubtful, key=_worth)


def choose_predicted(tracks: Collection[Track], frame_number: int, elapsed_s: float) -> list[Track]:
    """Return those of the chosen tracks that can do without their crop in this frame."""
    if len(tracks) <= MAX_TRACKS_IN_EVERY_FRAME or elapsed_s > MAX_PREDICTED_S:
        return []
    return [track for track in tracks if (track.number + frame_number) % 2 and _is_steady(track)]


def _is_steady(track: Track) -> bool:
    """Return whether a track was found in each of the last frames, and last where it was expected."""
    is_followed = track.matched.streak >= STEADY_HITS and not track.matched.misses
    # A predicted box repeats the last score, and must not be one of the detections that confirm a track.
    would_confirm = not (track.is_confirmed or track.detected.misses)
    return is_followed and not would_confirm and abs(track.kalman.innovation) ** 2 <= track.measurement_variance


def _is_due(track: Track, time_s: float) -> bool:
    misses = track.matched.misses
    if track.crop_due_s > time_s:
        return False
    if misses > STALE_AFTER_MISSES and not track.has_alert:
        return misses % STALE_EVERY_FRAMES == 0
    return misses <= LOST_AFTER_MISSES or misses % LOST_EVERY_FRAMES == 0


def _always_gets_crop(track: Track) -> bool:
    is_recent = track.detected.hits > 0 and track.detected.misses <= LOST_AFTER_MISSES
    return track.has_alert or (is_recent and (track.priority >= LIKELY_PRIORITY or track.latest_score >= CLEAR_SCORE))


def _worth(track: Track) -> float:
    worth = track.priority + _SCORE_WEIGHT * track.latest_score if track.detected.hits else _FAINT_WORTH
    return worth / (1 + track.matched.misses)
