import hashlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge.camera.sight.store import ViewFile
from drone_edge.camera.sight.usual_view import UsualView
from drone_edge.core.pose import MAX_DISTORTION, MIN_DISTORTION, Pose

SIZE = (1920, 1080)


def pose(**changes):
    level = {"heading_deg": 40.0, "tilt_deg": 0.0, "field_of_view_deg": 60.0}
    return Pose(latitude_deg=1, longitude_deg=2, altitude_m=3, **level | changes)


def test_a_camera_that_is_rolled_clockwise_looks_down_at_its_right_edge():
    assert pose(roll_deg=90).direction((1920, 540), SIZE) == pytest.approx((40, -30))


@pytest.mark.parametrize("distortion", [MIN_DISTORTION, 0, MAX_DISTORTION])
def test_the_field_of_view_is_from_edge_to_edge_at_any_distortion_and_resolution(distortion):
    lens = pose(distortion=distortion)
    assert lens.direction((0, 540), SIZE) == pytest.approx((10, 0))
    assert lens.direction((1920, 540), SIZE) == pytest.approx((70, 0))
    assert lens.direction((300, 90), SIZE) == pytest.approx(lens.direction((100, 30), (640, 360)))


def test_barrel_distortion_enlarges_the_centre():
    assert pose(distortion=-0.2).direction((1440, 540), SIZE)[0] == pytest.approx(
        40 + math.degrees(math.atan(0.5 / 0.95 * 0.8 * math.tan(math.radians(30))))
    )


@settings(derandomize=True, deadline=None)
@given(
    st.builds(
        pose,
        tilt_deg=st.floats(-90, 90),
        roll_deg=st.floats(-180, 180),
        field_of_view_deg=st.floats(1, 170),
        distortion=st.floats(MIN_DISTORTION, MAX_DISTORTION),
    ),
    st.sampled_from([SIZE, SIZE[::-1]]),
    st.tuples(st.floats(0, 1), st.floats(0, 1)),
)
def test_pixel_is_the_inverse_of_direction(camera, size, fractions):
    for pixel in ((0, 0), tuple(np.multiply(fractions, size))):
        assert camera.pixel(*camera.direction(pixel, size), size) == pytest.approx(pixel, abs=1e-4)


def test_a_direction_behind_the_camera_has_no_pixel():
    assert pose().pixel(200, 5, SIZE) is None
    assert pose(distortion=0.2).pixel(120, 0, SIZE) is None


def test_a_view_stored_by_the_first_release_still_knows_that_the_camera_moved(tmp_path):
    file = ViewFile(tmp_path, "cam0", "/dev/video0", pose())
    file.save(UsualView(has_moved=True))
    first_key = (
        b"('/dev/video0', {'latitude_deg': 1.0, 'longitude_deg': 2.0, 'altitude_m': 3.0, 'heading_deg': 40.0,"
        b" 'tilt_deg': 0.0, 'field_of_view_deg': 60.0, 'error_deg': 1.0})"
    )
    with np.load(file.path) as stored:
        assert stored["key"] == hashlib.sha256(first_key).hexdigest()
    assert file.load().has_moved
    assert not ViewFile(tmp_path, "cam0", "/dev/video0", pose(roll_deg=3)).load().has_moved


def test_a_centre_ignores_the_fields_of_a_pose_that_it_does_not_know():
    assert Pose.model_validate(pose(roll_deg=2).model_dump() | {"later_field": 1}) == pose(roll_deg=2)
