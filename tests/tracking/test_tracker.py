import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.core.detections import Detections
from drone_edge.tracking.tracker import MAX_TRACKS, Tracker


def dots(points):
    return Detections(np.array([(x - 3, y - 3, x + 3, y + 3, 0.9, 0) for x, y in points], np.float32).reshape(-1, 6))


def test_crossing_objects_keep_their_tracks():
    tracker = Tracker()
    for n in range(60):
        tracker.update(dots([(100 + 8 * n, 100 + 2 * n), (580 - 8 * n, 104 + 2 * n)]), n / 30)
    assert [(track.number, track.box[0] + 3) for track in tracker.tracks] == [(1, 572), (2, 108)]


@given(seed=st.integers(0, 2**32), fps=st.sampled_from([5, 10, 30, 60]))
def test_a_jittery_turning_object_with_misses_is_one_track(seed, fps):
    rng, tracker = np.random.default_rng(seed), Tracker()
    position, speed, heading, turn = 0j, rng.uniform(0, 400), rng.uniform(0, 7), rng.uniform(-1.5, 1.5)
    for n in range(5 * fps):
        position += speed * np.exp(1j * (heading + turn * n / fps)) / fps
        seen = [rng.normal((position.real, position.imag), 1)] if n < 3 or n % 4 < 2 or rng.random() < 0.5 else []
        assert tracker.update(dots(seen), n / fps).ended == []
    assert [track.number for track in tracker.tracks] == [1]


def test_a_swarm_is_followed_and_tracks_are_bounded():
    tracker, grid = Tracker(), np.indices((20, 10)).reshape(2, -1).T * 60
    for n in range(30):
        tracker.update(dots(grid + 5 * n), n / 30)
    assert [track.detected.hits for track in tracker.tracks] == [30] * 200
    tracker.update(dots(np.indices((40, 40)).reshape(2, -1).T * 20), 1)
    assert len(tracker.tracks) == MAX_TRACKS


def faint_dots(points):
    return Detections(dots([]).rows, faint_rows=dots(points).rows)


def test_faint_detections_carry_a_track_through_a_turn_and_never_confirm_one():
    tracker = Tracker()
    for n in range(60):
        turning = (400 + 200 * np.cos(n / 25), 400 + 200 * np.sin(n / 25))
        rows = dots([] if 20 < n < 59 else [turning]).rows
        tracker.update(Detections(rows, faint_rows=dots([turning, (900, 900)]).rows), n / 30)
    assert [(track.number, track.is_visible) for track in tracker.tracks] == [(1, True), (2, False)]


def test_a_lost_track_is_not_led_off_by_faint_clutter():
    tracker = Tracker()
    for n in range(60):
        rows = dots([] if 20 < n < 50 else [(100, 100)]).rows
        tracker.update(Detections(rows, faint_rows=dots([(120 + 4 * (n - 35), 100)] * (n > 35)).rows), n / 30)
    assert [(track.number, track.box[0] + 3) for track in tracker.tracks if track.is_visible] == [(1, 100)]


def test_a_track_that_stays_faint_ends_and_its_object_is_still_followed():
    tracker = Tracker()
    updates = [tracker.update((dots if n < 30 else faint_dots)([(100, 100)]), n / 30) for n in range(200)]
    assert [n for n, update in enumerate(updates) if update.ended] == [120]
    assert [(track.number, track.is_confirmed, track.matched.misses) for track in tracker.tracks] == [(2, False, 0)]


def test_faint_detections_leave_room_for_real_ones():
    tracker = Tracker()
    tracker.update(faint_dots(np.indices((40, 40)).reshape(2, -1).T * 20), 0)
    assert list(tracker.update(dots([(3000, 3000)]), 0.03).tracks_by_row) == [0]


def test_a_full_tracker_drops_the_least_likely_tracks_and_says_so(monkeypatch):
    monkeypatch.setattr("drone_edge.tracking.tracker.MAX_TRACKS", 3)

    def objects(count):
        return Detections(np.array([[400 * n, 0, 400 * n + 9, 9, 0.9, 0] for n in range(count)], np.float32))

    tracker = Tracker()
    tracker.update(objects(3), 0)
    alerting, lamp, bird = tracker.tracks
    alerting.priority, lamp.priority, bird.priority = np.inf, 0.01, 0.3
    assert not tracker.is_full
    update = tracker.update(objects(4), 0.03)
    assert (update.ended, sorted(update.tracks_by_row), tracker.is_full) == ([lamp], [0, 2, 3], True)
    tracker.update(objects(9), 0.06)
    assert (alerting in tracker.tracks, len(tracker.tracks)) == (True, 3)
