import json
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.pose import SIZE, SimulatedCamera, bearing_error_deg, simulate
from drone_edge.centre import geodesy
from drone_edge.centre.pose_solver import MAX_POINTS, Solution, solve_pose
from drone_edge.centre.sun import sun_direction
from drone_edge.core.pose import Pose, Position

HERE = Position(latitude_deg=51.47, longitude_deg=-0.45, altitude_m=30)
CAMERA = SimulatedCamera(HERE, heading_deg=359, tilt_deg=10, roll_deg=3, field_of_view_deg=60)
SPREAD = [(100, 900), (500, 200), (900, 800), (1300, 500), (1800, 950), (1750, 100)]
HORIZON = [(x, 850) for x in (100, 350, 900, 1300, 1500, 1850)]


def landmarks(pixels=SPREAD, camera=CAMERA, distance_m=800, **extra):
    positions = [geodesy.enu_to_geodetic(HERE, distance_m * camera.direction(np.array(pixel))) for pixel in pixels]
    return [
        {"pixel": pixel, "landmark": position.model_dump() | extra}
        for pixel, position in zip(pixels, positions, strict=True)
    ]


def refusal(points):
    solution = solve_pose(HERE, SIZE, points)
    assert solution.pose is None
    return " ".join(solution.findings)


def test_six_rough_landmarks_give_bearings_within_the_stated_error():
    result = simulate(40)
    assert result.solved_fraction == 1
    assert result.error_deg < 0.3
    assert result.within_fraction >= 0.95
    assert result.stated_deg < 1


@pytest.mark.parametrize(
    ("tilt_deg", "roll_deg", "field_of_view_deg"), [(2, 0, 3), (10, -4, 60), (30, 170, 120), (-45, 90, 30), (90, 0, 90)]
)
def test_three_points_need_no_first_guess(tilt_deg, roll_deg, field_of_view_deg):
    camera = SimulatedCamera(HERE, 200, tilt_deg, roll_deg, field_of_view_deg)
    solution = solve_pose(HERE, SIZE, landmarks([SPREAD[0], SPREAD[2], SPREAD[5]], camera))
    assert solution.pose.field_of_view_deg == pytest.approx(field_of_view_deg, rel=0.01)
    assert bearing_error_deg(solution.pose, camera, np.zeros(2)) < field_of_view_deg / 200
    assert "may go unnoticed" in solution.findings[0]


def test_spread_points_solve_the_distortion_and_json_goes_in_and_out():
    camera = replace(CAMERA, field_of_view_deg=100, rectilinearity=0.3)
    request = {"camera": HERE.model_dump(), "frame_size": SIZE, "points": landmarks(camera=camera, error_m=0.1)}
    solution = solve_pose(**json.loads(json.dumps(request)))
    assert solution.is_distortion_solved
    assert solution.pose.distortion < -0.2
    assert max(residual.distance_px for residual in solution.residuals) < 3
    assert Solution.model_validate_json(solution.model_dump_json()) == solution


def test_points_in_the_middle_leave_the_distortion_unsolved_and_the_error_says_so():
    camera = replace(CAMERA, rectilinearity=0.1)
    solution = solve_pose(HERE, SIZE, landmarks([(700, 600), (950, 400), (1200, 650)], camera, error_m=0.1))
    assert not solution.is_distortion_solved
    assert 1 < bearing_error_deg(solution.pose, camera, np.zeros(2)) < 2 * solution.pose.error_deg


def test_a_wrong_point_is_named_and_left_out():
    points = landmarks()
    points[3]["pixel"] = (1300, 700)
    solution = solve_pose(HERE, SIZE, points)
    assert solution.wrong_points == [3]
    assert "Point 4 disagrees" in solution.findings[0]
    assert solution.residuals[3].distance_px == pytest.approx(200, abs=2)
    assert solution.residuals[3].angle_deg == pytest.approx(6.7, abs=0.2)
    assert bearing_error_deg(solution.pose, CAMERA, np.zeros(2)) < 0.1
    assert "Point 4 disagrees" in refusal(points[:4])
    points[0]["pixel"] = (300, 300)
    assert "disagree with each other" in refusal(points)


@pytest.mark.parametrize(
    ("points", "words"),
    [
        (landmarks()[:2], "At least 3"),
        (landmarks([(900, 500), (950, 520), (930, 560), (990, 500)]), "bunched"),
        (landmarks([(100, 900), (250, 910), (400, 900)], distance_m=60), "uncertain"),
        (landmarks([SPREAD[0], SPREAD[4], SPREAD[0]]), "Point 3 repeats"),
        (landmarks(distance_m=20), "too near"),
        (landmarks([*SPREAD, (2000, 5)]), "Point 7 lies outside"),
        (landmarks(latitude_deg=-0.45, longitude_deg=51.47), "swapped"),
        (landmarks(latitude_deg=-51.47), "km from the camera"),
        ([*landmarks(), {"pixel": (5, 5), "sun_time": "2027-01-08T23:00:00Z"}], "below the horizon"),
    ],
)
def test_points_that_cannot_fix_the_answer_give_no_pose(points, words):
    assert words in refusal(points)


@pytest.mark.parametrize("pixels", [SPREAD, HORIZON, HORIZON[::2]])
def test_a_mirrored_picture_gives_no_pose(pixels):
    points = [point | {"pixel": (1920 - point["pixel"][0], point["pixel"][1])} for point in landmarks(pixels)]
    assert "mirrored" in refusal(points)


@pytest.mark.parametrize(
    "points",
    [
        landmarks()[:1] * (MAX_POINTS + 1),
        [{"pixel": (1, 2)}],
        [{"pixel": (1, 2), "sun_time": "2027-01-08T12:00:00"}],
        [landmarks()[0] | {"pixel": (float("nan"), 2)}],
    ],
)
def test_malformed_points_are_refused(points):
    with pytest.raises(ValidationError):
        solve_pose(HERE, SIZE, points)


def test_the_sun_agrees_with_the_worked_example_of_the_nrel_solar_position_algorithm():
    golden = Position(latitude_deg=39.742476, longitude_deg=-105.1786, altitude_m=1830.14)
    time = datetime(2003, 10, 17, 12, 30, 30, tzinfo=timezone(timedelta(hours=-7)))
    # Refraction adds 0.016° here.
    assert sun_direction(golden, time) == pytest.approx((194.34024, 90 - 50.11162), abs=0.002)


def test_the_sun_alone_gives_a_pose():
    truth = Pose(**HERE.model_dump(), heading_deg=180, tilt_deg=15, roll_deg=-2, field_of_view_deg=70)
    times = [datetime(2027, 1, 8, hour, tzinfo=timezone.utc) for hour in range(10, 15)]
    points = [{"pixel": truth.pixel(*sun_direction(HERE, time), SIZE), "sun_time": time} for time in times]
    solution = solve_pose(HERE, SIZE, points)
    assert vars(solution.pose) | {"error_deg": 1} == pytest.approx(vars(truth), abs=0.05)
    assert "wrong clock" in solution.findings[-1]
