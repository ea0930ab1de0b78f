"""Merge the detections on a plan's canvases into one list in the frame's pixels, with each object once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drone_edge.core.detections import areas, overlaps
from drone_edge.inference.scan import Plan, flatten_regions
from drone_edge.model.spec import Size

_TILE_SEAM_PX = 2
_CROP_SEAM_PX = 6
_SPECK_PX = 32  # on the canvas. In a shrunk view, a smaller box is fine detail that an unscaled view shows better
_ROWS_AT_ONCE = 128  # bounds the memory of comparing every box with every other


class MergedRows(NamedTuple):
    """A frame's rows, laid out as in `Detections` and best first."""

    found: np.ndarray
    candidates: np.ndarray  # boxes that a seam may have caused. They are not reported, but get a crop of their own


def merge_canvases(canvas_rows: Sequence[np.ndarray], plan: Plan, frame_size: Size) -> MergedRows:
    """Map each canvas's rows to the frame, and keep the best box of an object that several regions show."""
    rows = np.concatenate(canvas_rows)
    if not len(rows) or not any(plan.canvases):
        return MergedRows(rows[:0], rows[:0])
    regions = np.array(flatten_regions(plan.canvases), np.float32).reshape(-1, 2, 4)
    regions[..., 2:] += regions[..., :2]
    canvas_of_region = np.repeat(np.arange(len(plan.canvases)), list(map(len, plan.canvases)))
    canvas_of_row = np.repeat(np.arange(len(plan.canvases)), list(map(len, canvas_rows)))
    seam_px = _CROP_SEAM_PX if plan.is_packed else _TILE_SEAM_PX
    grown = rows[:, :4] + np.array([-1, -1, 1, 1], np.float32) * seam_px
    shared = np.where(canvas_of_row[:, None] == canvas_of_region, overlaps(grown, regions[:, 1]), -1)
    region_of_row = shared.argmax(axis=1)
    sources = regions[region_of_row, 0]
    targets = regions[region_of_row, 1]
    scales = (sources[:, 2:] - sources[:, :2]) / (targets[:, 2:] - targets[:, :2])
    corners = (rows[:, :4].reshape(-1, 2, 2) - targets[:, None, :2]) * scales[:, None] + sources[:, None, :2]
    boxes = corners.clip(sources[:, None, :2], sources[:, None, 2:]).reshape(-1, 4)

    is_shrunk = scales[:, 0] > 1
    is_cut = ((sources != (0, 0, *frame_size)) & (np.abs(boxes - sources) < seam_px)).any(axis=1)
    is_speck = is_shrunk & ((rows[:, 2:4] - rows[:, :2]).max(axis=1) < _SPECK_PX)
    is_candidate = plan.is_packed & (is_cut | is_speck | ((shared > 0).sum(axis=1) > 1))
    is_too_small = is_shrunk & ((boxes[:, 2:] - boxes[:, :2]).max(axis=1) < plan.shrunk_from_px)
    is_valid = (areas(boxes) > 0) & ~is_too_small
    is_sure = is_valid & ~is_candidate
    rows[:, :4] = boxes
    found = rows[is_sure]
    if len(regions) > 1:
        found = _suppress_across_regions(found, region_of_row[is_sure], (2 * is_cut + is_speck)[is_sure])
    return MergedRows(_best_first(found), _best_first(rows[is_valid & is_candidate]))


def _best_first(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-rows[:, 4], kind="stable")]


def _suppress_across_regions(rows: np.ndarray, regions: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Run NMS between regions. The box with the lower penalty wins, and then the one with the higher score."""
    order = np.lexsort([-rows[:, 4], penalties])
    rows, regions, penalties = rows[order], regions[order], penalties[order]
    sizes = areas(rows[:, :4])
    is_kept = np.ones(len(rows), bool)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        shared = overlaps(rows[part, :4], rows[:, :4])
        smaller = np.minimum(sizes[part, None], sizes)
        larger = np.maximum(sizes[part, None], sizes)
        is_same = (shared > 0.25 * smaller) & ((penalties > 0) | (shared > 0.1 * larger))
        better, worse = np.nonzero(is_same & (regions[part, None] != regions))
        for first, second in zip((better + start).tolist(), worse.tolist(), strict=True):
            if first < second and is_kept[first]:
                is_kept[second] = False
    return rows[is_kept]
