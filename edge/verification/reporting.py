"""Choose which of a frame's detections and tracks are reported, and under which class."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

import numpy as np

from drone_edge.core.detections import Detections, Row
from drone_edge.core.options import UNIDENTIFIED
from drone_edge.tracking.track import Track
from drone_edge.verification.classifier import Classification, Withheld
from drone_edge.verification.policy import Policy


def is_listed(policy: Policy, track: Track, classification: Classification) -> bool:
    """Return whether `tracks` lists a track. What the verifier takes from a user's detector is never hidden."""
    if classification.withheld == Withheld.UNVERIFIED:
        return not policy.needs_verifying(track.confidence, track.best_class)
    return classification.withheld != Withheld.CLUTTER


def is_overruled(policy: Policy, classification: Classification) -> bool:
    """Return whether the verifier's class replaces that of the track's detections."""
    is_decided = policy.defers_to_verifier and classification.evidence is not None
    return is_decided or classification.withheld == Withheld.VETOED


def reported_faint(policy: Policy, row: Row, classification: Classification) -> Row | None:
    """Return a confirmed track's faint box as it is reported, if it is.

    An object scores less in a crop than in a whole frame. Where the verifier decides, it must have named the object.
    """
    if not policy.defers_to_verifier:
        return None if classification.withheld == Withheld.VETOED else row
    if classification.evidence is None or classification.label == UNIDENTIFIED:
        return None
    return _with_class(row, classification)


def reported_detections(
    policy: Policy,
    raw: Detections,
    overruled: Mapping[int, Classification],
    duplicate_rows: Container[int] = (),
    faint: Iterable[tuple[str, Row]] = (),
) -> Detections:
    """Give the overruled rows their new classes, and drop duplicates, clutter and what still needs verifying.

    `faint` holds the boxes to add, each after its track id.
    """
    rows: list[tuple[str | None, Row | None]] = []
    for index, row in enumerate(raw.rows.tolist()):
        if classification := overruled.get(index):
            rows.append((raw.track_ids[index], _with_class(row, classification)))
        elif not (index in duplicate_rows or policy.needs_verifying(row[4], int(row[5]))):
            rows.append((raw.track_ids[index], row))
    rows += faint
    kept = sorted(((track_id, row) for track_id, row in rows if row), key=lambda pair: -pair[1][4])
    table = np.array([row for _, row in kept], np.float32).reshape(-1, 6)
    return replace(raw, rows=table, track_ids=tuple(track_id for track_id, _ in kept))


def _with_class(row: Row, classification: Classification) -> Row | None:
    """Return the box with its track's confidence and class. Clutter has no class, and gives None."""
    if classification.class_id is None:
        return None
    return (*row[:4], classification.confidence, classification.class_id)
