import re

import numpy as np
import pytest

from drone_edge.centre import geodesy
from drone_edge.centre.triangulation import Bearing, TrackKey, triangulate
from drone_edge.demo.flight import FIELD, POLES, PoleCamera, drone_enu_m
from tests.support.command import drone_edge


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
