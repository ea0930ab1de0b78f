"""Select a limited number of frames from footage of any length, without keeping their images."""

import heapq
import random
from collections import Counter
from typing import NamedTuple

from drone_edge.calibration.harvest.duplicates import DuplicateFilter
from drone_edge.calibration.harvest.pseudo_labels import CandidateFrame, FrameCategory

MAX_DOUBTFUL_FRAMES = 200  # about as many as a person will look through


class SelectedFrame(NamedTuple):
    """A selected frame. The first two fields are its priority."""

    false_alarm_score: float  # 0 if it has no false alarm
    random_priority: float  # spreads the other frames evenly over the footage
    clip_index: int
    category: FrameCategory
    candidate: CandidateFrame


class FrameSelector:
    """Drops near-duplicates, and keeps the frames with the highest priority."""

    def __init__(self, max_frames: int) -> None:
        self.distinct_counts = Counter[FrameCategory]()
        self._max_frames = max_frames
        self._duplicate_filters = {category: DuplicateFilter() for category in FrameCategory}
        drone_free_heap: list[SelectedFrame] = []  # shared, so that false alarms push out background frames
        self._heaps: dict[FrameCategory, list[SelectedFrame]] = {
            FrameCategory.USABLE: [],
            FrameCategory.FALSE_ALARM: drone_free_heap,
            FrameCategory.BACKGROUND: drone_free_heap,
            FrameCategory.DOUBTFUL: [],
        }
        self._rng = random.Random(0)

    def offer(self, clip_index: int, candidate: CandidateFrame) -> None:
        """Add a frame if it is new. Over the limit, the frame with the lowest priority is dropped."""
        category = candidate.category
        if category is None:
            return
        if not self._duplicate_filters[category].add_if_new(candidate.thumbnail, candidate.objects_to_compare):
            return
        self.distinct_counts[category] += 1
        false_alarm_score = max((each.score for each in candidate.objects if each.is_false_alarm), default=0.0)
        limit = min(self._max_frames, MAX_DOUBTFUL_FRAMES) if category == FrameCategory.DOUBTFUL else self._max_frames
        heap = self._heaps[category]
        heapq.heappush(heap, SelectedFrame(false_alarm_score, self._rng.random(), clip_index, category, candidate))
        if len(heap) > limit:
            heapq.heappop(heap)

    def selected(self, category: FrameCategory) -> list[SelectedFrame]:
        """Return the selected frames of a category, with the highest priority first."""
        return sorted((frame for frame in self._heaps[category] if frame.category == category), reverse=True)
