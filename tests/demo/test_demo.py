import os
import re
import signal
import threading

import numpy as np
import pytest

from drone_edge.centre import geodesy
from drone_edge.centre.triangulation import Bearing, TrackKey, triangulate
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo import runner
from drone_edge.demo.flight import FIELD, POLES, PoleCamera, drone_enu_m
from tests.support.command import COMMAND, drone_edge, started


def test_both_cameras_film_the_drone_where_it_flies():
    tracks = {}
    for name in POLES:
        camera = PoleCamera(name)
        empty, before, after = (np.asarray(camera.render(time_s), int).sum(axis=2) for time_s in (99, 9, 10.3))
        rows, columns = np.nonzero((empty - before > 30) & (empty - after > 30))  # only the drone hovers
        bearing = camera.pose.bearing((columns.min(), rows.min(), columns.max(), rows.max()), empty.shape[::-1])
        tracks[TrackKey(name, "cam0", "1")] = [Bearing(camera.pose, *bearing, 0)]
    fix = triangulate(tracks)
    truth = geodesy.enu_to_geodetic(FIELD, drone_enu_m(9.6))
    assert (fix.latitude_deg, fix.longitude_deg) == pytest.approx((truth.latitude_deg, truth.longitude_deg), abs=5e-6)
    assert fix.altitude_m == pytest.approx(truth.altitude_m, abs=0.5)


def test_the_demo_places_the_drone_and_ends_by_itself():
    result = drone_edge("demo")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("The console is at http://127.0.0.1:")
    assert set(re.findall(r"NEW .* demo/(.*)/cam0", result.stdout)) == set(POLES)
    latitude, longitude = np.median(np.array(re.findall(r"FIX +(\S+), (\S+)", result.stdout), float), axis=0)
    assert (latitude, longitude) == pytest.approx((52.00056, 5), abs=3e-4)


def test_a_flight_without_an_alert_is_a_failure(monkeypatch):
    monkeypatch.setattr(runner, "DURATION_S", -runner.ENDING_S)  # it is over before the drone comes
    with pytest.raises(DroneEdgeError, match="no alert has reached the console"):
        runner.run_demo(print, threading.Event(), repeat=False)


def test_a_closed_terminal_leaves_no_broker_and_no_files(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    with started(COMMAND, "demo", env=os.environ | {"TMPDIR": str(folder)}) as demo:
        assert demo.stdout.readline().startswith("The console is at")
        demo.send_signal(signal.SIGHUP)
        demo.communicate(timeout=60)  # the broker holds these pipes too
    assert (demo.returncode, list(folder.rglob("mosquitto.conf"))) == (0, [])
