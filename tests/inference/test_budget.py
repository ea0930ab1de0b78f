"""Which tracks get a crop when there are many."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drone_edge import Pipeline
from drone_edge.core.detections import centres
from drone_edge.inference.focus.budget import choose_tracks
from drone_edge.model.file import Model
from drone_edge.tracking.kalman import KalmanFilter
from drone_edge.tracking.track import Track
from tests.support.models import contrast_model, frame_of

SWARM = np.mgrid[40:1200:150, 40:700:150].reshape(2, -1).T


def track(priority, score, misses=0):
    made = Track("test", 0, (0, 0, 9, 9), KalmanFilter(0j, 0.0), priority=priority)
    made.matched.add_hit(0)
    if score:
        made.add_score(0, score, 0, 0)
    for _ in range(misses):
        made.predict(1 / 30)
    return made


@given(st.lists(st.tuples(st.sampled_from([0, 0.2, 0.7, math.inf]), st.sampled_from([0.3, 0.9])), max_size=60))
def test_only_doubtful_tracks_are_ever_left_out(kinds):
    tracks = [track(*kind) for kind in kinds]
    doubtful = {each for each in tracks if each.priority < 0.5 and each.latest_score < 0.5}
    chosen = choose_tracks(tracks, 0, megapixels=2)
    assert set(tracks) - set(chosen) <= doubtful
    assert min(len(tracks), 16) <= len(chosen) <= max(16, len(tracks) - len(doubtful) + 6)
    assert len(doubtful.intersection(chosen)) >= min(len(doubtful), 6)


def test_a_possible_drone_goes_before_birds_and_lost_or_faint_tracks():
    drone = track(0.3, 0.3)
    others = [track(0, 0.6), track(0.9, 0.9, misses=9), track(0.5, 0)] * 20
    assert choose_tracks([*others, drone], 0, megapixels=1)[0] is drone


def test_a_lost_alert_is_looked_for_more_often_than_a_stale_track():
    def crops(priority):
        return sum(len(choose_tracks([track(priority, 0.9, misses)], 0, 1)) for misses in range(36, 72))

    assert (crops(math.inf), crops(0.9)) == (12, 4)


def watch(labels, contrast, frames):
    """Return the last result on a swarm whose score is `contrast` out of 255, and the canvases that a frame takes."""
    model = contrast_model()
    model = Model.from_graph(model.graph(), model.spec.model_copy(update={"labels": labels, "alert_confidence": 0.3}))
    with Pipeline(model, device="cpu", verifier="off", require_drone_class=False) as pipeline:
        for number in range(frames):
            pixels = np.full((900, 1400), 50, np.uint8)
            for x, y in SWARM + number:
                pixels[y : y + 4, x : x + 4] += contrast
            result = pipeline.process_frame(frame_of(pixels, number))
        return result, pipeline.detector.canvases_per_frame


def test_every_drone_of_a_faint_swarm_alerts_in_turn():
    result, _ = watch(("drone",), contrast=100, frames=130)
    found = centres(np.array([alert.box for alert in result.open_alerts]))
    assert len(found) == len(SWARM)
    assert (np.abs(found[:, None] - (SWARM + 131)).max(axis=2) < 10).any(axis=0).all()


def test_a_faint_flock_costs_little_and_a_clear_one_is_followed_whole():
    assert watch(("bird",), contrast=100, frames=20)[1] < 2
    assert len(watch(("bird",), contrast=200, frames=20)[0].tracks) == len(SWARM)
