"""Merge the detections on a plan's canvases into one list in the frame's pixels, with each object once.

A frame seldom has more than a few dozen boxes. On so few, plain Python takes less time than NumPy's calls do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import Box, clamp, overlapping_pairs, side_px, widened
from drone_edge.inference.scan import Canvas, Plan
from drone_edge.model.spec import Size
from drone_edge.plugins.preprocess import Rect, Region

_TILE_SEAM_PX = 2
_CROP_SEAM_PX = 6
_SAME_OBJECT = 0.25  # the fraction of a box that another must cover
_SPECK_PX = 32  # on the canvas. In a shrunk view, a smaller box is fine detail that an unscaled view shows better


class MergedRows(NamedTuple):
    """A frame's objects, best first."""

    found: np.ndarray  # rows, laid out as in `Detections`
    # Boxes that a seam may have caused, where nothing was found. They are not reported, but get a crop of their own.
    candidates: list[Box]


@dataclass(slots=True)
class _FrameBox:
    """A detection in the frame's pixels."""

    box: Box
    score: float
    class_id: float
    region: Region | None  # that showed it. None if it is the predicted box of a track that had no crop
    is_cut: bool  # by an edge of its region
    is_rough: bool  # it is a speck in a shrunk view, or it is predicted
    is_candidate: bool


def merge_canvases(canvas_rows: Sequence[np.ndarray], plan: Plan, frame_size: Size) -> MergedRows:
    """Map each canvas's rows to the frame, and keep the best box of an object that several regions show."""
    seam_px = _CROP_SEAM_PX if plan.is_packed else _TILE_SEAM_PX
    mapped = []
    for canvas, rows in zip(plan.canvases, canvas_rows, strict=True):
        for x1, y1, x2, y2, score, class_id in rows.tolist():
            regions = _regions_under(widened((x1, y1, x2, y2), seam_px), canvas)
            if not regions:
                continue
            region = regions[0]
            box = left, top, right, bottom = _to_frame((x1, y1, x2, y2), region)
            is_shrunk = region.source.width > region.target.width
            is_too_small = is_shrunk and side_px(box) < plan.shrunk_from_px
            if left < right and top < bottom and not is_too_small:
                is_speck = is_shrunk and max(x2 - x1, y2 - y1) < _SPECK_PX
                is_cut = _is_cut(box, region.source, frame_size, seam_px)
                is_candidate = plan.is_packed and (is_cut or is_speck or len(regions) > 1)
                mapped.append(_FrameBox(box, score, class_id, region, is_cut, is_speck, is_candidate))
    mapped += [
        _FrameBox(row[:4], row[4], row[5], region=None, is_cut=False, is_rough=True, is_candidate=False)
        for row in plan.predicted_rows
    ]
    if plan.predicted_rows or sum(map(len, plan.canvases)) > 1:
        mapped = _suppress_across_regions(mapped)
    kept = sorted(mapped, key=attrgetter("score"), reverse=True)
    found = [(*each.box, each.score, each.class_id) for each in kept if not each.is_candidate]
    candidates = [_whole_object(each) for each in kept if each.is_candidate]
    return MergedRows(np.array(found, np.float32).reshape(-1, 6), candidates)


def _whole_object(candidate: _FrameBox) -> Box:
    """Return where to look for a candidate. A box that was cut may show only a part of its object."""
    return widened(candidate.box, side_px(candidate.box) / 2) if candidate.is_cut else candidate.box


def _regions_under(box: Box, canvas: Canvas) -> list[Region]:
    """Return the regions that a box on a canvas overlaps. The one that holds most of it is first."""
    x1, y1, x2, y2 = box
    regions = []
    for region in canvas:
        x, y, width, height = region.target
        if x < x2 and x1 < x + width and y < y2 and y1 < y + height:
            regions.append(region)
    if len(regions) > 1:
        regions.sort(key=lambda region: -_overlap(box, _corners(region.target)))
    return regions


def _to_frame(box: Box, region: Region) -> Box:
    """Map a box from a region's target to its source, and clip it there."""
    (x, y, width, height), (target_x, target_y, target_width, target_height) = region
    return (
        x + clamp((box[0] - target_x) * width / target_width, 0, width),
        y + clamp((box[1] - target_y) * height / target_height, 0, height),
        x + clamp((box[2] - target_x) * width / target_width, 0, width),
        y + clamp((box[3] - target_y) * height / target_height, 0, height),
    )


def _is_cut(box: Box, source: Rect, frame_size: Size, seam_px: int) -> bool:
    """Return whether a box is near an edge of its source that is no edge of the frame."""
    left, top, right, bottom = _corners(source)
    return (
        (left > 0 and box[0] - left < seam_px)
        or (top > 0 and box[1] - top < seam_px)
        or (right < frame_size[0] and right - box[2] < seam_px)
        or (bottom < frame_size[1] and bottom - box[3] < seam_px)
    )


def _suppress_across_regions(boxes: list[_FrameBox]) -> list[_FrameBox]:
    """Run NMS between regions. A whole box wins, then one that is not rough, and then the higher score.

    A candidate loses to any other box that it overlaps, and suppresses none.
    """
    boxes = sorted(boxes, key=attrgetter("score"), reverse=True)
    boxes.sort(key=attrgetter("is_candidate", "is_cut", "is_rough"))
    suppressed = set()
    for first, second in overlapping_pairs([each.box for each in boxes]):
        if first not in suppressed and _suppresses(boxes[first], boxes[second]):
            suppressed.add(second)
    return [each for index, each in enumerate(boxes) if index not in suppressed]


def _suppresses(better: _FrameBox, worse: _FrameBox) -> bool:
    if worse.is_candidate:
        return not better.is_candidate
    if better.region is worse.region:  # the model's own NMS has kept both, or they are two tracks
        return False
    shared = _overlap(better.box, worse.box)
    smaller, larger = sorted((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (better.box, worse.box))
    return shared > _SAME_OBJECT * smaller and (worse.is_cut or worse.is_rough or shared > 0.1 * larger)


def _corners(rect: Rect) -> Box:
    x, y, width, height = rect
    return x, y, x + width, y + height


def _overlap(first: Box, second: Box) -> float:
    """Return the area that two overlapping boxes share."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    return width * (min(first[3], second[3]) - max(first[1], second[1]))
