"""Match detections to tracks by distance, because boxes of a few pixels seldom overlap from frame to frame."""

from collections.abc import Sequence

import numpy as np

from drone_edge.core.detections import centres, side_px
from drone_edge.tracking.track import Track

GATE_SIGMAS = 4.0
FAINT_GATE_SIDES = 0.5  # how near a faint box must be to a track that has had a clear one, in that track's sides
_CANDIDATES = 8  # how many of its nearest boxes a track may choose from


def find_duplicates(boxes: np.ndarray) -> np.ndarray:
    """Return whether each box has the same centre as an earlier one. Per-class NMS leaves such boxes."""
    points = centres(boxes)
    half_sizes = (boxes[:, 2:] - boxes[:, :2]) / 2
    is_near = np.abs(points[:, None] - points) < 0.7 * np.minimum(half_sizes[:, None], half_sizes)
    indices = np.arange(len(boxes))
    return (is_near[..., 0] & is_near[..., 1] & (indices[:, None] > indices)).any(axis=1)


def associate(tracks: Sequence[Track], boxes: np.ndarray, is_faint: np.ndarray, jump_px: float) -> dict[int, Track]:
    """Return the track of each box that has one, by the box's index.

    The likeliest pairs are matched first, and faint boxes only go to the tracks that are left.
    `jump_px` is the farthest that a box may be from its prediction, beyond the box's own size.
    """
    if not tracks or not len(boxes):
        return {}
    predicted = np.array([track.kalman.position for track in tracks])[:, None]
    variances = np.array([track.kalman.position_variance + track.measurement_variance for track in tracks])[:, None]
    sides = np.array([side_px(track.box) for track in tracks])[:, None]
    distances = np.abs(centres(boxes) @ (1, 1j) - predicted)
    is_in_gate = distances <= np.minimum(GATE_SIGMAS * np.sqrt(variances), jump_px + sides)
    # The wide gate of a lost track would lead it off after faint clutter.
    is_faint_only = np.array([not track.detected.hits for track in tracks])[:, None]
    is_in_gate &= ~is_faint | is_faint_only | (distances <= FAINT_GATE_SIDES * sides)
    if len(boxes) > _CANDIDATES:  # in a dense swarm, every box is inside a new track's gate
        nearest = distances.argpartition(_CANDIDATES, axis=1)
        np.put_along_axis(is_in_gate, nearest[:, _CANDIDATES:], False, axis=1)

    track_indices, box_indices = np.nonzero(is_in_gate)
    costs = (distances**2 / (2 * variances) + np.log(variances))[track_indices, box_indices]
    # Tentative tracks choose last, so that a second track on a known object cannot take its detections.
    is_tentative = np.array([not track.is_confirmed for track in tracks])
    order = np.lexsort([costs, is_tentative[track_indices], is_faint[box_indices]])
    matches: dict[int, Track] = {}
    taken = set()
    for track_index, box_index in zip(track_indices[order].tolist(), box_indices[order].tolist(), strict=True):
        if track_index not in taken and box_index not in matches:
            taken.add(track_index)
            matches[box_index] = tracks[track_index]
    return matches
