import io
import threading

import numpy as np
import pytest
from PIL import Image

from drone_edge.contract import CLOSE_UP_PX
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.snapshots import MAX_BYTES, SnapshotEncoder, snapshot
from tests.support.alerts import alert
from tests.support.media import wait_until


def test_a_snapshot_marks_the_scene_and_enlarges_the_object():
    pixels = np.random.default_rng(0).integers(100, 256, (1080, 1920), np.uint8)
    pixels[500:508, 1200:1208] = 0
    jpeg = snapshot(ImageBuffer.from_array(pixels), (1200, 500, 1208, 508))
    sheet = np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)
    assert len(jpeg) <= MAX_BYTES
    assert np.argwhere(sheet[..., 0] - sheet[..., 1] > 80).mean(0) == pytest.approx((210, 502), abs=2)
    assert sheet[113:143, 800 + 113 : 800 + 143].mean() < 20
    assert sheet.shape[1] == 800 + CLOSE_UP_PX


def test_an_encoder_that_is_behind_uses_a_later_frame_and_counts_what_it_misses():
    sent, image, box = [], ImageBuffer.from_array(np.zeros((64, 64), np.uint8)), (8, 8, 16, 16)
    encoder = SnapshotEncoder(lambda track_id, _: sent.append(track_id))
    encoder.note([alert("new", "a")])
    encoder.offer(image, {"a": box})
    encoder.note([alert("new", "b"), alert("new", "c"), alert("end", "c")])
    assert not encoder.wants_image
    thread = threading.Thread(target=encoder.run, daemon=True)
    thread.start()
    wait_until(lambda: encoder.wants_image)
    encoder.offer(image, {"a": box, "b": box})
    encoder.stop()
    thread.join()
    assert (sent, encoder.missed) == (["a", "b"], 1)
