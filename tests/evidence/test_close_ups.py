import io
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.close_ups import MAX_TRACKS, SIDE_PX, CloseUpEncoder, close_up
from tests.support.alerts import alert
from tests.support.media import wait_until
from tests.support.models import frame_of


@pytest.mark.parametrize("corner", [(0, 0), (150, 40), (312, 88)])
def test_a_close_up_shows_the_object_with_no_black_padding(corner):
    x, y = corner
    pixels = np.full((96, 320), 150, np.uint8)
    pixels[y : y + 8, x : x + 8] = 255
    picture = np.asarray(Image.open(io.BytesIO(close_up(ImageBuffer.from_array(pixels), (x, y, x + 8, y + 8)))))
    assert picture.shape == (SIDE_PX, SIDE_PX, 3)
    assert picture.min() > 120
    assert (picture > 200).mean() == pytest.approx((8 / 48) ** 2, rel=0.2)


def test_in_a_swarm_the_visible_tracks_take_turns_at_a_bounded_rate():
    sent = Counter()
    encoder = CloseUpEncoder(lambda track_id, _: sent.update([track_id]))
    thread = threading.Thread(target=encoder.run, daemon=True)
    thread.start()
    for number in range(1, 25):
        frame = frame_of(np.zeros((64, 64), np.uint8), number, fps=4)
        visible = [replace(alert("update", str(track)), captured=frame.captured) for track in range(3 * MAX_TRACKS)]
        encoder.offer(frame, [alert("update", "lost"), *visible])
        wait_until(lambda: not encoder._is_busy)
    encoder.stop()
    thread.join()
    assert sent == {str(track): 2 for track in range(3 * MAX_TRACKS)}
