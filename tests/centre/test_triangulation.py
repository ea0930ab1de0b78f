import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.triangulation import simulate
from drone_edge.centre import geodesy
from drone_edge.centre.airspace import Airspace
from drone_edge.centre.messages import MessageParser
from drone_edge.core.pose import Pose, Position
from tests.support.centre import FIELD, alert, sight, tracks

WEST, EAST, DRONE = (-150, 0, 0), (150, 0, 0), (20, 260, 40)
NOW = 1_800_000_000.0


def fixes_of(*sights):
    """Each is a camera's place, an object's, and perhaps a time. The cameras send only alerts."""
    airspace = Airspace()
    for number, (camera, target, *time_s) in enumerate(sights):
        when = NOW + sum(time_s)
        node = "site/{}_{}".format(*camera)
        airspace.update(alert(number, node=node, time_s=when, received_s=when, **sight(camera, target)))
    return airspace.fixes(when)


def place(fix):
    return geodesy.geodetic_to_enu(FIELD, fix.position)


@pytest.mark.parametrize(
    ("heading", "tilt", "centre", "expected"),
    [
        (40, 10, (960, 540), (40, 10)),
        (350, 0, (1920, 540), (35, 0)),
        (10, 0, (0, 540), (325, 0)),
        (0, 20, (960, 0), (0, 20 + math.degrees(math.atan(540 / 960)))),
        (0, 90, (1920, 540), (90, 45)),
        (0, 80, (960, 0), (180, 100 - math.degrees(math.atan(540 / 960)))),
    ],
)
def test_a_pixel_has_a_bearing(heading, tilt, centre, expected):
    pose = Pose(**FIELD.model_dump(), heading_deg=heading, tilt_deg=tilt, field_of_view_deg=90)
    *angles, error = pose.bearing((centre[0] - 5, centre[1] - 5, centre[0] + 5, centre[1] + 5), (1920, 1080))
    assert angles == pytest.approx(expected, abs=1e-6)
    assert 1 < error < 1.1


def test_the_ellipsoid_has_its_published_size():
    equator, pole = (Position(latitude_deg=latitude, longitude_deg=90, altitude_m=0) for latitude in (0, 90))
    assert geodesy.geodetic_to_ecef(equator) == pytest.approx([0, 6378137, 0], abs=0.01)
    assert geodesy.geodetic_to_ecef(pole) == pytest.approx([0, 0, 6356752.314], abs=0.01)


@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(-400, 9000))
def test_positions_survive_the_round_trip(latitude, longitude, altitude):
    point = geodesy.geodetic_to_ecef(Position(latitude_deg=latitude, longitude_deg=longitude, altitude_m=altitude))
    assert geodesy.geodetic_to_ecef(geodesy.ecef_to_geodetic(point)) == pytest.approx(point, abs=0.01)


@pytest.mark.parametrize("is_synced", [True, False])
def test_triangulated_fixes_at_300_m_are_within_their_uncertainty(is_synced):
    result = simulate(400, is_synced=is_synced)
    assert result.fix_fraction > 0.97
    assert result.inside_fraction >= 0.95
    assert result.stated_m < 4 * result.error_m


def test_two_bearings_give_the_place_and_a_third_narrows_it():
    (two,), (three,) = (fixes_of(*((c, DRONE) for c in (WEST, EAST, (300, 300, 5))[:n])) for n in (2, 3))
    assert place(two) == pytest.approx(DRONE, abs=0.1)
    assert place(three) == pytest.approx(DRONE, abs=0.1)
    assert two.height_m == pytest.approx(40, abs=0.1)
    assert three.major_m < two.major_m
    assert min(two.major_azimuth_deg, 180 - two.major_azimuth_deg) < 15  # least sure along the line of sight


@pytest.mark.parametrize(
    "sights",
    [
        pytest.param([(WEST, DRONE)], id="one camera"),
        pytest.param([(WEST, DRONE), (WEST, (90, 260, 40))], id="one camera, two objects"),
        pytest.param([(WEST, DRONE), ((-149, 0, 1), DRONE)], id="one pole"),
        pytest.param([(WEST, DRONE), ((-120, 0, 0), DRONE)], id="near parallel"),
        pytest.param([(WEST, (0, 5, 3)), (EAST, (0, 5, 3))], id="facing each other"),
        pytest.param([(WEST, (-300, 260, 0)), (EAST, (300, 260, 0))], id="crossing behind"),
        pytest.param([(WEST, DRONE), (EAST, (20, 260, 120))], id="one above the other"),
        pytest.param([(WEST, DRONE, 0), (EAST, DRONE, 5)], id="at different times"),
        pytest.param([(c, d) for c in (WEST, EAST) for d in (DRONE, (-40, 260, 40))], id="two level drones"),
        pytest.param([(WEST, (0, 3000, 300)), (EAST, (0, 3000, 300)), (EAST, (-135, 300, 30))], id="a far rival"),
    ],
)
def test_ambiguous_bearings_give_no_fix(sights):
    assert fixes_of(*sights) == []


def test_two_drones_at_different_heights_give_a_fix_each():
    drones = DRONE, (-40, 260, 130)
    fixes = fixes_of(*((camera, drone) for camera in (WEST, EAST) for drone in drones))
    assert np.array(sorted(map(place, fixes), key=lambda p: p[2])) == pytest.approx(np.array(drones), abs=0.1)


def watched(**second):
    airspace = Airspace()
    airspace.update(alert(node="a/west", time_s=NOW, received_s=NOW, **sight(WEST, DRONE)))
    airspace.update(alert(**{"node": "a/east", "time_s": NOW, "received_s": NOW} | sight(EAST, DRONE) | second))
    return airspace


@pytest.mark.parametrize("second", [{"test": True}, {"node": "b/east"}, {"time_s": NOW - 600}, {"azimuth_deg": None}])
def test_only_live_bearings_of_one_site_are_triangulated(second):
    assert watched().fixes(NOW)
    assert not watched(**second).fixes(NOW)


def test_a_fix_follows_the_tracks_and_ends_with_either():
    airspace, moved = watched(), (60, 240, 45)
    for step in range(17):
        for node, camera in (("a/west", WEST), ("a/east", EAST)):
            seen = {"t-1": sight(camera, np.add(DRONE, np.subtract(moved, DRONE) * step / 16))}
            airspace.update(MessageParser().read(*tracks(node, NOW + step / 4, seen), NOW + step / 4))
        fixes = airspace.fixes(NOW + step / 4)
    assert place(*fixes) == pytest.approx(moved, abs=0.1)
    assert (fixes[0].speed_m_s, fixes[0].course_deg) == pytest.approx((math.hypot(10, 5), 116.6), abs=0.1)
    for sequence, kind in ((3, "end"), (2, "update")):
        fields = {"node": "a/east", "track_id": "t-1", "time_s": NOW + 4, "received_s": NOW + 4}
        airspace.update(alert(sequence, kind, **fields, **sight(EAST, moved)))
    assert (airspace.fixes(NOW + 4), len(airspace.tracks)) == ([], 1)


def test_a_fix_grows_old_and_silent_tracks_are_forgotten():
    airspace = watched()
    assert (airspace.fixes(NOW + 20), len(airspace.tracks)) == ([], 2)
    assert (airspace.fixes(NOW + 60), len(airspace.tracks)) == ([], 0)
