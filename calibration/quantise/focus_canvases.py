"""Give single frames the canvases that the focus scan would make of them in the middle of a video."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from drone_edge.calibration.data.clip import corners
from drone_edge.calibration.samples import Reservoir, Sample
from drone_edge.core.detections import Detections
from drone_edge.core.options import Scan
from drone_edge.inference.detector import Detector
from drone_edge.inference.focus.planner import Planner
from drone_edge.inference.scan import Plan, choose_scan
from drone_edge.model.spec import Size
from drone_edge.tracking.tracker import Tracker

_FPS = 30
_STRIDE_FRAMES = 7  # shares no factor with `_FPS`, so that successive samples meet every part of the sweep


class FocusReservoir(Reservoir):
    """A reservoir whose samples get a focus plan, if the detector uses that scan at their size.

    A sample is planned when it is first read, because most that are offered are not kept.
    """

    def __init__(self, detector: Detector, size: int, scratch: Path) -> None:
        super().__init__(size, scratch)
        self._detector = detector
        self._plans: dict[int, Plan] = {}  # by slot

    def _write(self, slot: int, data: bytes) -> None:
        self._plans.pop(slot, None)
        super()._write(slot, data)

    def _read(self, slot: int) -> Sample:
        sample = super()._read(slot)
        detector = self._detector
        size = sample.image.size
        if slot not in self._plans and choose_scan(detector.options.scan, size, detector.model.spec) == Scan.FOCUS:
            self._plans[slot] = _focus_plan(detector.plan(size), size, corners(sample.objects(detector)), slot)
        return replace(sample, plan=self._plans.get(slot))


def _focus_plan(tiles: Plan, frame_size: Size, boxes: np.ndarray, number: int) -> Plan:
    """Return the plan of the live scan's own planner, for a frame in which it tracks these boxes.

    `number` chooses how far the sweep has come, and whether the frame gets an overview.
    """
    tracker = Tracker()
    rows = np.column_stack([boxes, np.ones(len(boxes)), np.zeros(len(boxes))]).astype(np.float32)
    tracker.update(Detections(rows), 0.0)
    planner = Planner(tiles, np.zeros(frame_size[::-1], bool), None)
    last = 1 + number * _STRIDE_FRAMES % _FPS
    for frame in range(last):
        planner.plan(frame / _FPS, (), None)
    return planner.plan(last / _FPS, tracker.tracks, None)
