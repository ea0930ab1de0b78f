"""Measure the bearings of solved poses, and the time that a site's coverage takes: python -m benchmarks.pose

The simulated lens is not the solver's, and its projection shares no code with `Pose`.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from drone_edge.centre import geodesy
from drone_edge.centre.coverage import Camera, site_coverage
from drone_edge.centre.pose_solver import Landmark, Point, solve_pose
from drone_edge.core.pose import Pose, Position

SIZE = (1920, 1080)
CLICK_ERROR_PX = 1.0  # one standard deviation on each axis
LANDMARK_ERROR_M = 2.0  # the same


@dataclass(frozen=True)
class SimulatedCamera:
    """A camera whose lens shows the angle `a` at the radius `tan(g * a) / g`.

    `g` is `rectilinearity`: 1 is a pinhole, and near 0 is an equidistant fisheye.
    """

    position: Position
    heading_deg: float
    tilt_deg: float
    roll_deg: float
    field_of_view_deg: float
    rectilinearity: float = 1.0
    centre_px: tuple[float, float] = (SIZE[0] / 2, SIZE[1] / 2)

    def direction(self, pixel: np.ndarray) -> np.ndarray:
        """Return the ENU unit vector that a pixel shows."""
        x, y = pixel - self.centre_px
        edge = math.tan(self.rectilinearity * math.radians(self.field_of_view_deg) / 2)
        angle = math.atan(edge * math.hypot(x, y) / (SIZE[0] / 2)) / self.rectilinearity
        around = math.atan2(y, x) + math.radians(self.roll_deg)
        right = geodesy.enu_direction(self.heading_deg + 90, 0)
        forward = geodesy.enu_direction(self.heading_deg, self.tilt_deg)
        sideways = math.cos(around) * right + math.sin(around) * np.cross(forward, right)
        return math.cos(angle) * forward + math.sin(angle) * sideways


class PoseResult(NamedTuple):
    """The accuracy of solved poses. An error is the whole angle between a bearing and the truth."""

    solved_fraction: float
    error_deg: float  # the median over the whole frame
    stated_deg: float  # the median `error_deg`
    within_fraction: float  # of the errors, those within twice their pose's `error_deg`
    corner_within_fraction: float  # the same in the top corners, which are farthest from the landmarks


def simulate(
    count: int,
    points: int = 6,
    fields_of_view_deg: tuple[float, float] = (15, 90),
    distances_m: tuple[float, float] = (200, 1000),
    seed: int = 0,
) -> PoseResult:
    """Solve `count` random cameras from landmarks near the horizon, and test 20 random pixels of each."""
    rng = np.random.default_rng(seed)
    errors_deg = []
    stated_deg = []
    for _ in range(count):
        camera = _random_camera(rng.uniform(*fields_of_view_deg), rng)
        # An installer spreads the points out, so there is one in each column of the picture.
        columns = (np.arange(points) + rng.uniform(size=points)) / points
        clicks = [_random_landmark(camera, column, rng.uniform(*distances_m), rng) for column in columns]
        if pose := solve_pose(camera.position, SIZE, clicks).pose:
            pixels = np.concatenate([[(0, 0), (SIZE[0], 0)], rng.uniform((0, 0), SIZE, (20, 2))])
            errors_deg.append([bearing_error_deg(pose, camera, pixel) for pixel in pixels])
            stated_deg.append(pose.error_deg)
    errors = np.array(errors_deg)
    is_within = errors <= 2 * np.array(stated_deg)[:, None]
    return PoseResult(
        len(errors) / count,
        float(np.median(errors[:, 2:])),
        float(np.median(stated_deg)),
        is_within[:, 2:].mean(),
        is_within[:, :2].mean(),
    )


def bearing_error_deg(pose: Pose, camera: SimulatedCamera, pixel: np.ndarray) -> float:
    """Return the angle between a pose's bearing for a pixel and the true one."""
    x, y = pixel
    found = geodesy.enu_direction(*pose.bearing((x, y, x, y), SIZE)[:2])
    return math.degrees(math.acos(min(found @ camera.direction(pixel), 1)))


def _random_camera(field_of_view_deg: float, rng: np.random.Generator) -> SimulatedCamera:
    return SimulatedCamera(
        Position(latitude_deg=rng.uniform(-70, 70), longitude_deg=rng.uniform(-180, 180), altitude_m=30),
        heading_deg=rng.uniform(0, 360),
        tilt_deg=rng.uniform(0, 0.2) * field_of_view_deg,  # the horizon is in the frame's lower half
        roll_deg=rng.uniform(-5, 5),
        field_of_view_deg=field_of_view_deg,
        rectilinearity=rng.uniform(0.05, 1),
        centre_px=tuple(rng.normal(np.divide(SIZE, 2), 10)),
    )


def _random_landmark(camera: SimulatedCamera, column: float, distance_m: float, rng: np.random.Generator) -> Point:
    """Return a landmark between 10 m below the camera and 30 m above it, or as near to that as the frame shows."""
    rise_m = rng.uniform(-10, 30)
    pixels = np.column_stack([np.full(40, 10 + column * (SIZE[0] - 20)), np.linspace(10, SIZE[1] - 10, 40)])
    pixel = min(pixels, key=lambda pixel: abs(distance_m * camera.direction(pixel)[2] - rise_m))
    enu_m = distance_m * camera.direction(pixel) + rng.normal(0, LANDMARK_ERROR_M, 3)
    landmark = Landmark(**geodesy.enu_to_geodetic(camera.position, enu_m).model_dump())
    return Point(pixel=tuple(pixel + rng.normal(0, CLICK_ERROR_PX, 2)), landmark=landmark)


def coverage_cpu_s(range_m: float) -> float:
    """Return the CPU time of the coverage of 30 cameras, which look inward from a circle 600 m across."""
    centre = Position(latitude_deg=50, longitude_deg=8, altitude_m=0)
    cameras = {}
    for side_deg in range(0, 360, 12):
        position = geodesy.enu_to_geodetic(centre, 300 * geodesy.enu_direction(side_deg, side_deg % 5 / 2))
        pose = Pose(**position.model_dump(), heading_deg=side_deg - 180, tilt_deg=12, field_of_view_deg=50)
        cameras[str(side_deg)] = Camera(pose, SIZE, range_m)
    started_s = time.process_time()
    site_coverage(cameras, 30, shapely.Point(8, 50).buffer(0.004))
    return time.process_time() - started_s


def main() -> None:
    print("| Points | Lens | Landmarks | Solved | Median error | Median stated | Within twice that | In top corners |")
    print("|---" * 8 + "|")
    for points, lens, distances in (
        (6, (15, 90), (200, 1000)),
        (6, (15, 90), (200, 250)),
        (3, (15, 90), (200, 1000)),
        (6, (3, 15), (200, 1000)),
        (6, (90, 120), (200, 1000)),
    ):
        result = simulate(1000, points, lens, distances, seed=1)
        case = "| {} | {}° to {}° | {} to {} m ".format(points, *lens, *distances)
        print(case + "| {:.1%} | {:.2f}° | {:.2f}° | {:.1%} | {:.1%} |".format(*result), flush=True)
    for range_m in (200, 700):
        print(f"Coverage of 30 cameras with a range of {range_m} m: {coverage_cpu_s(range_m):.2f} s of CPU")


if __name__ == "__main__":
    main()
