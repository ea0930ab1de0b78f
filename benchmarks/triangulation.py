"""Measure how often a triangulated fix contains the drone: python -m benchmarks.triangulation"""

import math
from typing import NamedTuple

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.centre.open_track import TIME_ERROR_S
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey, triangulate
from drone_edge.core.pose import Pose, Position

RANGE_M = 300.0
MAX_SPEED_M_S = 25.0
SIZE = (1920, 1080)
FIELD_OF_VIEW_DEG = 60.0


class TriangulationResult(NamedTuple):
    """The accuracy of triangulation over many simulated flights."""

    fix_fraction: float  # of the flights, those that gave a fix
    inside_fraction: float  # of the fixes, those with the drone inside both the ellipse and the band of height
    error_m: float  # the median horizontal error
    stated_m: float  # the median semi-major axis of the ellipse


def simulate(count: int, *, is_synced: bool, seed: int = 0) -> TriangulationResult:
    """Triangulate `count` random flights, each seen by two cameras, and return the accuracy.

    Each camera is 300 m from the drone, is aimed wrongly by its stated error, and has a clock that is off.
    """
    rng = np.random.default_rng(seed)
    outcomes = []
    for _ in range(count):
        drone = Position(latitude_deg=rng.uniform(-80, 80), longitude_deg=rng.uniform(-180, 180), altitude_m=200)
        velocity = rng.uniform(0, MAX_SPEED_M_S) * geodesy.enu_direction(rng.uniform(0, 360), rng.uniform(-20, 20))
        first_deg = rng.uniform(0, 360)
        height_m = rng.uniform(10, 120)
        tracks = {
            TrackKey(f"site/{side_deg}", "cam0", "1"): _simulate_bearings(
                drone, velocity, side_deg, height_m, is_synced, rng
            )
            for side_deg in (first_deg, first_deg + rng.uniform(20, 150))
        }
        if fix := triangulate(tracks):
            outcomes.append(_score(fix, geodesy.enu_to_geodetic(drone, velocity * fix.time_s)))
    inside, errors_m, stated_m = np.array(outcomes).T
    return TriangulationResult(
        len(outcomes) / count, inside.mean(), float(np.median(errors_m)), float(np.median(stated_m))
    )


def _simulate_bearings(
    drone: Position, velocity: np.ndarray, side_deg: float, height_m: float, is_synced: bool, rng: np.random.Generator
) -> list[Bearing]:
    down_deg = math.degrees(math.asin(height_m / RANGE_M))
    camera = geodesy.enu_to_geodetic(drone, RANGE_M * geodesy.enu_direction(side_deg, -down_deg))
    heading = (side_deg + 180 + rng.uniform(-22, 22)) % 360
    tilt = down_deg + rng.uniform(-12, 12)
    right = geodesy.enu_direction(heading + 90, 0)
    down = geodesy.enu_direction(heading, tilt - 90)
    axes = np.array([right, down, geodesy.enu_direction(heading, tilt)])
    configured_aim = {"heading_deg": (heading + rng.normal()) % 360, "tilt_deg": tilt + rng.normal()}
    pose = Pose(**camera.model_dump(), **configured_aim, field_of_view_deg=FIELD_OF_VIEW_DEG, error_deg=1)
    focal_px = SIZE[0] / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG / 2))
    clock_error_s = rng.normal(0, TIME_ERROR_S[is_synced])
    bearings = []
    for time_s in np.arange(-0.5, 0.1, 0.25) + rng.uniform(0, 0.25):
        position = geodesy.enu_to_geodetic(drone, velocity * time_s)
        toward = geodesy.geodetic_to_ecef(position) - geodesy.geodetic_to_ecef(camera)
        *across, ahead = axes @ geodesy.enu_axes(camera) @ toward
        x, y = np.divide(SIZE, 2) + focal_px * np.divide(across, ahead) + rng.normal(0, 1, 2)
        angles = pose.bearing((x - 3, y - 3, x + 3, y + 3), SIZE)
        bearings.append(Bearing(camera, *angles, time_s + clock_error_s, TIME_ERROR_S[is_synced]))
    return bearings


def _score(fix: Fix, truth: Position) -> tuple[bool, float, float]:
    """Return whether the fix contains the true position, its horizontal error, and its semi-major axis."""
    enu_error = geodesy.geodetic_to_enu(truth, fix.position)
    along = enu_error @ geodesy.enu_direction(fix.major_azimuth_deg, 0)
    across = enu_error @ geodesy.enu_direction(fix.major_azimuth_deg + 90, 0)
    is_inside = math.hypot(along / fix.major_m, across / fix.minor_m) <= 1 and abs(enu_error[2]) <= fix.vertical_m
    return is_inside, math.hypot(along, across), fix.major_m


def main() -> None:
    print("| Clocks | Gave a fix | Within its uncertainty | Median error | Median stated |\n|---|---|---|---|---|")
    for name, is_synced in (("Synchronised", True), ("Not synchronised", False)):
        result = simulate(5000, is_synced=is_synced, seed=1)
        print("| {} | {:.1%} | {:.1%} | {:.0f} m | ±{:.0f} m |".format(name, *result))


if __name__ == "__main__":
    main()
