import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from drone_edge.alerts.events import EventBuilder
from drone_edge.core.detections import Detection, Detections
from drone_edge.core.frame import Frame, Timestamp
from drone_edge.evidence.stills import Observation, make_still
from drone_edge.images import to_buffer
from drone_edge.pipeline import FrameResult
from drone_edge.setup_contract import StillRequest
from drone_edge.verification.classifier import Classification, Withheld
from tests.support.remote import request
from tests.support.views import filmed, town

NOISE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
BLANK = Classification(**dict.fromkeys(Classification._fields))


def still_of(pixels, reasons=(), max_bytes=10**9, **fields):
    classified = {
        str(number): BLANK._replace(label="bird", confidence=0.5, withheld=reason)
        for number, reason in enumerate(reasons)
    }
    rows = np.float32([[1, 2, 3, 4, 0.5, 0]] * len(reasons)).reshape(-1, 6)
    raw = Detections(rows, ("drone",), track_ids=tuple(classified))
    tracks = [
        Detection("bird", 0.5, (1, 2, 3, 4), name)
        for name, each in classified.items()
        if each.withheld != Withheld.CLUTTER
    ]
    result = FrameResult(Frame(to_buffer(pixels), 0, Timestamp(0, 1.8e9)), raw, tracks, [], [], raw, classified)
    observation = Observation(result, EventBuilder("topic", "model"), "ok", 0)
    return make_still(observation, StillRequest(**request("still", **fields)), max_bytes)


@given(
    st.integers(2000, 90_000),
    st.integers(0, 150),
    st.tuples(st.integers(0, 319), st.integers(0, 239), st.integers(1, 500), st.integers(1, 500)),
)
def test_a_still_fits_the_brokers_limit_and_counts_the_tracks_that_it_leaves_out(max_bytes, tracks, region):
    still = still_of(NOISE, [Withheld.UNCERTAIN] * tracks, max_bytes, region=region)
    assert len(still.model_dump_json().encode()) <= max_bytes
    assert Image.open(io.BytesIO(still.jpeg)).size == still.picture_size
    assert len(still.tracks) + still.tracks_left_out == tracks
    assert still.region[2:] == (min(region[2], 320 - region[0]), min(region[3], 240 - region[1]))


def test_tracks_come_with_their_reasons_and_alerts_come_first():
    tracks = still_of(NOISE, [Withheld.CLUTTER, Withheld.VETOED, None]).tracks
    assert [(track.track_id, track.withheld) for track in tracks] == [("2", None), ("1", "vetoed"), ("0", "clutter")]


def test_sharpness_falls_with_each_step_out_of_focus_despite_noise():
    scene = Image.fromarray(filmed(town(), 0))
    blurred = [np.asarray(scene.filter(ImageFilter.GaussianBlur(radius)), float) for radius in (0, 0.5, 1, 2, 4)]
    figures = [still_of(filmed(pixels, 1)).sharpness for pixels in blurred]
    assert figures == sorted(set(figures), reverse=True)
