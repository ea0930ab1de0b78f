import numpy as np
import pytest

from drone_edge.inference.history import FrameHistory
from tests.support.models import frame_of


def partners(numbers, lag):
    """The frame that each frame is paired with."""
    history, ring, paired = FrameHistory(lag, keeps_images=False), {}, []
    for number in numbers:
        history.add(frame := frame_of(np.zeros((1, 1), np.uint8), number), frame.image)
        for _, read, write in history.cached_passes(canvas=3):
            assert read != write
            partner, ring[write] = ring.get(read), number
        paired.append(partner)
    return paired


def paired_partners(numbers, lag):
    history, paired = FrameHistory(lag, keeps_images=True), []
    for number in numbers:
        history.add(frame := frame_of(np.full((1, 1), number, np.uint8), number), frame.image)
        earlier, now = history.paired_passes()
        assert (now.image, now.read) == (frame.image, earlier.write)
        paired.append(earlier.image.data[0])
    return paired


@pytest.mark.parametrize(
    ("numbers", "lag", "expected"),
    [
        (range(8), 4, [0, 0, 0, 0, 0, 1, 2, 3]),
        (range(4), 1, [0, 0, 1, 2]),
        ([0, 2, 4, 6], 2, [0, 0, 0, 2]),
        ([0, 1, 2, 60, 61], 1, [0, 0, 1, 60, 60]),
        ([7, 8, 0, 1], 4, [7, 7, 0, 0]),
    ],
    ids=["lag 4", "lag 1", "dropped frames", "a long gap", "a reconnect"],
)
def test_pairing(numbers, lag, expected):
    assert partners(numbers, lag) == paired_partners(numbers, lag) == expected


def test_the_step_counts_dropped_frames_over_any_gap_until_a_reconnect():
    history, steps = FrameHistory(1, keeps_images=False), []
    for number in (5, 6, 9, 99, 0, 1):
        history.add(frame := frame_of(np.zeros((1, 1), np.uint8), number), frame.image)
        steps.append(history.step)
    assert steps == [0, 1, 3, 90, 0, 1]
