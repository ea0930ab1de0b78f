"""Solve a camera's pose from points in its picture, and say what is wrong with the points."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Annotated

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator, validate_call

from drone_edge.centre import geodesy
from drone_edge.centre.pose_fit import Fit, Observations, fit_camera
from drone_edge.centre.sun import sun_direction
from drone_edge.core.pose import Pose, Position

MIN_POINTS = 3
MAX_POINTS = 30
MAX_DISTANCE_M = 100_000.0
MAX_ERROR_DEG = 5.0  # and a fifth of the field of view
CAMERA_ERROR_M = 1.0
_POINTS_TO_LEAVE_ONE_OUT = 5  # the rest must still check each other
_MIN_DISTANCE_ERRORS = 20  # a landmark's distance, in errors of its position
_MIN_SPREAD = 0.1  # of the frame's width
_SAME_PX = 2.0
_CLEARLY_BETTER = 9.0  # a difference in chi-squared
_SUN_DISTANCE_M = 1.5e11
_SUN_ERROR_DEG = 0.15  # for the middle of its glare, the air, and some seconds of the clock
_MIN_SUN_DEG = 2.0  # lower down, refraction depends on the weather
_USUAL_ROLL_DEG = 15.0

_Side = Annotated[int, Field(ge=16, le=65_536)]


class Landmark(Position):
    """The position of a thing that the camera sees."""

    model_config = ConfigDict(extra="forbid")

    altitude_m: float = Field(ge=-1000, le=20_000, description="Above the same level as the camera's")
    error_m: float = Field(default=2.0, ge=0.001, le=1000, description="One standard deviation on each axis")


class Point(BaseModel):
    """A pixel, with either the landmark that it shows or a time at which it showed the sun."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    pixel: tuple[float, float] = Field(description="x and y, from the frame's top left corner")
    landmark: Landmark | None = None
    sun_time: AwareDatetime | None = None

    @model_validator(mode="after")
    def _check_target(self) -> "Point":
        if (self.landmark is None) == (self.sun_time is None):
            raise ValueError("a point needs either a landmark or a sun_time")
        if self.sun_time and not 2000 <= self.sun_time.year <= 2100:
            raise ValueError("sun_time must be between the years 2000 and 2100")
        return self


class Residual(BaseModel):
    """How far a point is from where the pose puts it."""

    pixel: tuple[float, float] | None = Field(description="Where the pose puts it. Null if the lens cannot show it")
    distance_px: float | None
    angle_deg: float


class Solution(BaseModel):
    """A solved pose, or the reasons why there is none."""

    pose: Pose | None = None
    findings: list[str] = Field(description="Sentences for the user. They count the points from 1")
    residuals: list[Residual] = Field(default=[], description="One for each point, if there is a pose")
    wrong_points: list[int] = Field(default=[], description="Indices from 0. The pose, if any, does not use them")
    is_distortion_solved: bool = False


@validate_call
def solve_pose(
    camera: Position,
    frame_size: tuple[_Side, _Side],
    points: Annotated[list[Point], Field(max_length=MAX_POINTS)],
    camera_error_m: Annotated[float, Field(ge=0, le=1000)] = CAMERA_ERROR_M,
) -> Solution:
    """Return the pose that puts each point at its pixel. Arguments may be parsed JSON.

    A malformed argument raises `ValidationError`. Points that cannot fix the answer give a solution without a pose.
    """
    if len(points) < MIN_POINTS:
        return Solution(findings=[f"At least {MIN_POINTS} points are needed. Six or more are better."])
    faults = {
        index: f"Point {index + 1} {fault}"
        for index, point in enumerate(points)
        if (fault := _point_fault(point, camera, frame_size, camera_error_m))
    }
    if faults:
        return Solution(findings=list(faults.values()), wrong_points=list(faults))
    observations = Observations(*map(np.array, zip(*(_observe(point, camera) for point in points), strict=True)))
    if findings := list(_layout_faults(observations, frame_size)):
        return Solution(findings=findings)

    fit = fit_camera(observations, frame_size, camera_error_m)
    wrong: list[int] = []
    used = observations
    if not fit.is_consistent and not _is_mirrored(fit, observations, camera, camera_error_m):
        suspects = _find_suspects(observations, frame_size, camera_error_m)
        if len(suspects) != 1:
            return Solution(findings=[_describe_disagreement(list(suspects))])
        [(index, fit)] = suspects.items()
        wrong = [index]
        used = observations.without(index)
        findings.append(f"Point {index + 1} disagrees with the others. Check its pixel, and its position or time.")
        if len(points) < _POINTS_TO_LEAVE_ONE_OUT:
            return Solution(findings=findings, wrong_points=wrong)
        findings.append(f"Point {index + 1} was left out.")

    if _is_mirrored(fit, used, camera, camera_error_m):
        mirrored = (
            "The picture seems to be mirrored. Turn off mirroring in the camera, and check that latitude and longitude"
            " are not swapped. If the camera hangs upside down, add points at other heights in the picture."
        )
        return Solution(findings=[mirrored])
    pose = fit.to_pose(camera)
    if pose.error_deg > min(MAX_ERROR_DEG, pose.field_of_view_deg / 5):
        findings.append(
            f"These points leave bearings uncertain by {pose.error_deg:.1f}°, which is too much for this lens."
            " Add points that are farther away, and nearer to the picture's edges."
        )
        return Solution(findings=findings, wrong_points=wrong)
    return Solution(
        pose=pose,
        findings=[*findings, *_advice(pose, fit, [point for index, point in enumerate(points) if index not in wrong])],
        residuals=[_residual(pose, point, frame_size) for point in points],
        wrong_points=wrong,
        is_distortion_solved=fit.is_distortion_solved,
    )


def _observe(point: Point, camera: Position) -> tuple[tuple[float, float], np.ndarray, float]:
    """Return a point's row of `Observations`."""
    if point.landmark:
        return point.pixel, geodesy.geodetic_to_enu(camera, point.landmark), point.landmark.error_m
    assert point.sun_time
    enu_m = _SUN_DISTANCE_M * geodesy.enu_direction(*sun_direction(camera, point.sun_time))
    return point.pixel, enu_m, _SUN_DISTANCE_M * math.radians(_SUN_ERROR_DEG)


def _point_fault(point: Point, camera: Position, frame_size: tuple[int, int], camera_error_m: float) -> str | None:
    """Return why a point cannot be used, as the end of a sentence."""
    if not all(0 <= value <= side for value, side in zip(point.pixel, frame_size, strict=True)):
        return "lies outside the picture."
    if point.sun_time and sun_direction(camera, point.sun_time)[1] < _MIN_SUN_DEG:
        return (
            f"has a time when the sun is below the horizon, or within {_MIN_SUN_DEG:.0f}° of it. Check the time zone."
        )
    if not (landmark := point.landmark):
        return None
    distance_m = math.hypot(*geodesy.geodetic_to_enu(camera, landmark))
    if distance_m > MAX_DISTANCE_M:
        swap = {"latitude_deg": landmark.longitude_deg, "longitude_deg": landmark.latitude_deg}
        if math.hypot(*geodesy.geodetic_to_enu(camera, landmark.model_copy(update=swap))) < MAX_DISTANCE_M:
            return "has its latitude and longitude swapped, or the camera has."
        return f"is {distance_m / 1000:.0f} km from the camera. Check both positions, and their signs."
    needed_m = _MIN_DISTANCE_ERRORS * math.hypot(landmark.error_m, camera_error_m)
    if distance_m < needed_m:
        return f"is too near the camera. With positions this rough, a landmark must be {needed_m:.0f} m away or more."
    return None


def _layout_faults(observations: Observations, frame_size: tuple[int, int]) -> Iterator[str]:
    pixels, enu_m, errors_m = observations
    if math.hypot(*np.ptp(pixels, axis=0)) < _MIN_SPREAD * frame_size[0]:
        yield "The points are bunched together. Spread them across the picture."
        return
    for first, second in combinations(range(len(pixels)), 2):
        is_same_place = math.dist(enu_m[first], enu_m[second]) < errors_m[first] / 100
        if is_same_place or math.dist(pixels[first], pixels[second]) < _SAME_PX:
            yield f"Point {second + 1} repeats the pixel, position or time of point {first + 1}. Remove one of them."


def _is_mirrored(fit: Fit, observations: Observations, camera: Position, camera_error_m: float) -> bool:
    """Return whether a mirrored picture is the likelier explanation.

    Mirrored points along the horizon also fit a camera that hangs upside down, so that fit must be clearly better.
    """
    is_upside_down = abs(fit.to_pose(camera).roll_deg) > 90
    if fit.is_consistent and not is_upside_down:
        return False
    pixels = observations.pixels * (-1, 1) + (fit.frame_size[0], 0)
    mirrored = fit_camera(observations._replace(pixels=pixels), fit.frame_size, camera_error_m)
    return mirrored.is_consistent and mirrored.chi_squared < fit.chi_squared + _CLEARLY_BETTER


def _find_suspects(observations: Observations, frame_size: tuple[int, int], camera_error_m: float) -> dict[int, Fit]:
    """Return each point that may be the only wrong one, with the fit of the others."""
    count = len(observations.pixels)
    if count == MIN_POINTS:
        return {}
    fits = [fit_camera(observations.without(index), frame_size, camera_error_m) for index in range(count)]
    limit = min(fit.chi_squared for fit in fits) + _CLEARLY_BETTER
    return {index: fit for index, fit in enumerate(fits) if fit.is_consistent and fit.chi_squared < limit}


def _describe_disagreement(suspects: Sequence[int]) -> str:
    if suspects:
        numbers = " or ".join(str(index + 1) for index in suspects)
        return f"Point {numbers} disagrees with the others. Check them, or add a point to show which one is wrong."
    return (
        "The points disagree with each other. Check each of them, the camera's position, and that all altitudes are"
        " above the same level. If a position is rough, give it a larger error."
    )


def _advice(pose: Pose, fit: Fit, points: Sequence[Point]) -> Iterator[str]:
    if len(points) < _POINTS_TO_LEAVE_ONE_OUT:
        yield "With so few points, a wrong one may go unnoticed. Add more."
    if not fit.is_distortion_solved:
        yield "These points do not fix the lens's distortion. The stated error allows for that."
    if all(point.sun_time for point in points):
        yield "Only the sun was used, so a wrong clock would go unnoticed. Each minute turns the pose by 0.25°."
    if abs(pose.roll_deg) > _USUAL_ROLL_DEG:
        yield f"The camera is rolled by {pose.roll_deg:.0f}°. If its horizon looks level, a point is wrong."


def _residual(pose: Pose, point: Point, frame_size: tuple[int, int]) -> Residual:
    _, enu_m, _ = _observe(point, pose)
    target = enu_m / np.linalg.norm(enu_m)
    clicked = geodesy.enu_direction(*pose.direction(point.pixel, frame_size))
    elevation_deg = math.degrees(math.atan2(target[2], math.hypot(*target[:2])))
    pixel = pose.pixel(math.degrees(math.atan2(*target[:2])), elevation_deg, frame_size)
    return Residual(
        pixel=pixel,
        distance_px=math.dist(pixel, point.pixel) if pixel else None,
        angle_deg=math.degrees(math.acos(np.clip(target @ clicked, -1, 1))),
    )
