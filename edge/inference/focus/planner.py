"""Choose each frame's crops: tracks first, then candidates and motion, then the sweep."""

import math
from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from drone_edge.core.detections import Box, side_px, widened
from drone_edge.inference.focus.budget import choose_predicted, choose_tracks
from drone_edge.inference.focus.crops import MIN_WIDTH_PX, Crop, CropChooser
from drone_edge.inference.focus.motion import MotionDetector
from drone_edge.inference.focus.packing import Packer
from drone_edge.inference.focus.sweep import Sweep, default_period_s
from drone_edge.inference.scan import ROW_PX, Plan
from drone_edge.plugins.preprocess import Rect
from drone_edge.tracking.track import Track

CROPS_PER_MEGAPIXEL = 3  # in each frame for candidates, and as many for motion; the sweep finds what they leave
OVERVIEW_EVERY_S = 0.25
OVERVIEW_SCALES = (1, 0.5)  # in turn. At half the size, even a drone that fills the frame is small enough to be found
BUSY_FRACTION = 0.5  # a scene is busy once its crops take this much of the frame's pixels
BUSY_MEMORY_S = 0.5  # that fraction is averaged over about this long
_CELLS_PER_CROP = 8
_TOLERATED_ERROR_PX = 8  # of a prediction. A crop's own margin covers this much


class Planner:
    """Plans one focus scan. `tiles` shows a whole frame, on canvases of the size to pack.

    With `predicts_boxes`, it may leave out a steady track's crop.
    """

    def __init__(self, tiles: Plan, masked: np.ndarray, sweep_s: float | None, *, predicts_boxes: bool = True) -> None:
        self._predicts_boxes = predicts_boxes
        self._tiles = tiles
        self._masked = masked
        self._frame_size = (masked.shape[1], masked.shape[0])
        self._sweep = Sweep(masked, sweep_s or default_period_s(self._frame_size))
        self._motion = MotionDetector(masked)
        self._megapixels = max(masked.size / 1e6, 1)
        self._max_crops = math.ceil(CROPS_PER_MEGAPIXEL * self._megapixels)
        self._candidates: list[Box] = []
        self._cropped_fraction = 0.0
        self._time_s = -math.inf
        self._overview_s = -math.inf
        self._overview_scales = cycle(OVERVIEW_SCALES)
        self._last_plan = tiles
        self._frame_number = 0

    @property
    def is_busy(self) -> bool:
        return self._cropped_fraction > BUSY_FRACTION

    def plan(self, time_s: float, tracks: Sequence[Track], changes: np.ndarray | None, step: int = 1) -> Plan:
        """Plan the next frame. The first is tiled, and so is any whose crops would cost more than tiles.

        `changes` comes from `cell_changes`, and `step` from `FrameHistory`.
        """
        elapsed_s = time_s - self._time_s
        self._time_s = time_s
        self._frame_number += 1
        if elapsed_s < math.inf and (packed := self._packed_plan(tracks, changes, elapsed_s, step)):
            self._last_plan = packed
        else:
            self._last_plan = self._tiles
            self._sweep.backlog_px = 0
            self._overview_s = time_s
        return self._last_plan

    def note_candidates(self, boxes: Sequence[Box]) -> None:
        """Keep the planned frame's best candidates for the next, unless they are masked."""
        self._candidates = [box for box in boxes if not self._is_masked(box)][: self._max_crops]

    def _is_masked(self, box: Box) -> bool:
        return self._masked[int(box[1] + box[3]) // 2, int(box[0] + box[2]) // 2]

    def _packed_plan(
        self, tracks: Sequence[Track], changes: np.ndarray | None, elapsed_s: float, step: int
    ) -> Plan | None:
        """Choose the crops, and pack them. Return None if tiling costs less."""
        # Frames dropped behind a costly plan say nothing of the next wait. Or one tiled frame would call for another.
        self._sweep.advance(elapsed_s, elapsed_s / min(step, len(self._last_plan.canvases)))
        boxes = self._track_boxes(tracks, elapsed_s)
        steady = choose_predicted(boxes, self._frame_number, elapsed_s) if self._predicts_boxes else []
        predicted = [track for track in steady if self._is_inside(boxes[track])]
        predicted_rows = tuple((*boxes.pop(track), *track.latest_match) for track in predicted)
        moved = [] if changes is None else self._motion.boxes(changes, elapsed_s, _CELLS_PER_CROP * self._max_crops)
        chooser = CropChooser(self._frame_size)
        searched = [_search_box(track, box, elapsed_s) for track, box in boxes.items()]
        crops = list(chooser.crops_around(searched + self._candidates))
        chooser.leave_out(row[:4] for row in predicted_rows)  # their own motion must not earn them a crop
        crops += islice(chooser.crops_around(moved), self._max_crops)

        weight = min(elapsed_s / BUSY_MEMORY_S, 1)
        self._cropped_fraction += (_pixels(crops) / self._masked.size - self._cropped_fraction) * weight
        packer = self._pack(crops + self._overview())
        if packer is None:
            return None
        return Plan(self._tiles.size, packer.canvases, is_packed=True, predicted_rows=predicted_rows)

    def _track_boxes(self, tracks: Sequence[Track], elapsed_s: float) -> dict[Track, Box]:
        """Return the predicted box of each track that is worth a crop, and has not left the frame."""
        width, height = self._frame_size
        chosen = choose_tracks(tracks, self._time_s, self._megapixels)
        boxes = ((track, track.predicted_box(elapsed_s)) for track in chosen)
        return {track: box for track, box in boxes if box[2] > 0 and box[3] > 0 and box[0] < width and box[1] < height}

    def _is_inside(self, box: Box) -> bool:
        width, height = self._frame_size
        return box[0] >= 0 and box[1] >= 0 and box[2] <= width and box[3] <= height

    def _overview(self) -> list[Crop]:
        """Now and then, return the whole frame shrunk. It shows objects that are too large to tell from a part."""
        if self._time_s - self._overview_s < OVERVIEW_EVERY_S:
            return []
        self._overview_s = self._time_s
        width, height = self._frame_size
        scale = min(min(self._tiles.size[0] // ROW_PX, 3) * ROW_PX / width, 2 * ROW_PX / height, 1)
        scale *= next(self._overview_scales)
        return [Crop.filling(Rect(0, 0, width, height), (max(round(width * scale), 1), max(round(height * scale), 1)))]

    def _pack(self, crops: list[Crop]) -> Packer | None:
        """Pack the crops, and the sweep into the room that is left. Return None if tiling costs less."""
        sweep = self._sweep
        area_px = _pixels(crops) + max(sweep.backlog_px, 0) * ROW_PX
        if sweep.backlog_px > sweep.lap_px or area_px > len(self._tiles.canvases) * math.prod(self._tiles.size):
            return None
        packer = Packer(self._tiles.size)
        for crop in sorted(crops, key=lambda crop: crop.slot[::-1], reverse=True):
            packer.place(crop)
        left_px = sweep.lap_px
        while left_px > 0 and (sweep.backlog_px > 0 or packer.widest_gap >= MIN_WIDTH_PX):
            if packer.widest_gap < MIN_WIDTH_PX:
                packer.add_canvas()
            piece, progress_px = sweep.take(packer.widest_gap)
            packer.place(Crop.filling(piece, (piece.width, piece.height)))
            left_px -= progress_px
        return packer


def _search_box(track: Track, predicted: Box, elapsed_s: float) -> Box:
    """Widen a predicted box by its likely error. At most its size doubles, so a small object is not shrunk."""
    excess_px = track.kalman.expected_error(elapsed_s) - _TOLERATED_ERROR_PX
    return widened(predicted, min(excess_px, side_px(predicted) / 2)) if excess_px > 0 else predicted


def _pixels(crops: list[Crop]) -> int:
    return sum(math.prod(crop.slot) for crop in crops)
