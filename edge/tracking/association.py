"""Match detections to tracks by distance, because boxes of a few pixels seldom overlap from frame to frame."""

import math
from collections.abc import Sequence

import numpy as np

from drone_edge.core.detections import Box, overlapping_pairs, side_px
from drone_edge.tracking.track import Track

GATE_SIGMAS = 4.0
FAINT_GATE_SIDES = 0.5  # how near a faint box must be to a track that has had a clear one, in that track's sides
_SAME_CENTRE = 0.35  # the most that two centres differ by, as a fraction of the smaller side
_CANDIDATES = 8  # how many of its nearest boxes a track may choose from


def centre_of(box: Box) -> complex:
    """Return a box's centre, as x + iy."""
    return complex(box[0] + box[2], box[1] + box[3]) / 2


def find_duplicates(boxes: Sequence[Box]) -> set[int]:
    """Return the index of each box that has the same centre as an earlier one. Per-class NMS leaves such boxes."""
    return {second for first, second in overlapping_pairs(boxes) if _is_concentric(boxes[first], boxes[second])}


def associate(tracks: Sequence[Track], boxes: Sequence[Box], clear_count: int, jump_px: float) -> dict[int, Track]:
    """Return the track of each box that has one, by the box's index.

    The likeliest pairs are matched first. Boxes after the first `clear_count` are faint, and only go to the tracks that
    are left. `jump_px` is the farthest that a box may be from its prediction, beyond the box's own size.
    """
    if not tracks or not boxes:
        return {}
    variances = [track.kalman.position_variance + track.measurement_variance for track in tracks]
    sides = [side_px(track.box) for track in tracks]
    gates = np.minimum(GATE_SIGMAS * np.sqrt(variances), np.add(sides, jump_px))
    distances = abs(np.subtract.outer([track.kalman.position for track in tracks], list(map(centre_of, boxes))))
    is_in_gate = distances <= gates[:, None]
    if is_in_gate.sum(axis=1).max() > _CANDIDATES:  # in a dense swarm, every box is inside a new track's gate
        nearest = distances.argpartition(_CANDIDATES, axis=1)
        np.put_along_axis(is_in_gate, nearest[:, _CANDIDATES:], False, axis=1)

    pairs = []
    track_indices, box_indices = is_in_gate.nonzero()
    for track_index, box_index in zip(track_indices.tolist(), box_indices.tolist(), strict=True):
        distance = distances.item(track_index, box_index)
        track = tracks[track_index]
        is_faint = box_index >= clear_count
        # The wide gate of a lost track would lead it off after faint clutter.
        if not (is_faint and track.detected.hits and distance > FAINT_GATE_SIDES * sides[track_index]):
            cost = distance**2 / (2 * variances[track_index]) + math.log(variances[track_index])
            # Tentative tracks choose last, so that a second track on a known object cannot take its detections.
            pairs.append((is_faint, not track.is_confirmed, cost, track_index, box_index))
    matches: dict[int, Track] = {}
    taken = set()
    for *_, track_index, box_index in sorted(pairs):
        if track_index not in taken and box_index not in matches:
            taken.add(track_index)
            matches[box_index] = tracks[track_index]
    return matches


def _is_concentric(first: Box, second: Box) -> bool:
    offset = centre_of(first) - centre_of(second)
    width = min(first[2] - first[0], second[2] - second[0])
    height = min(first[3] - first[1], second[3] - second[1])
    return abs(offset.real) < _SAME_CENTRE * width and abs(offset.imag) < _SAME_CENTRE * height
