"""How often a fix holds the drone that it is of: python -m benchmarks.triangulation"""

import math
from typing import NamedTuple

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.centre.airspace import TIME_ERROR_S
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey, find_fixes
from drone_edge.core.pose import Pose, Position

RANGE_M, MAX_SPEED_M_S = 300.0, 25.0
SIZE, FIELD_OF_VIEW_DEG = (1920, 1080), 60.0


class Result(NamedTuple):
    fixed: float  # the share of crossings that gave a fix
    inside: float  # the share of those with the drone inside both the ellipse and the band of height
    error_m: float  # medians, on the level
    stated_m: float


def simulate(count: int, *, is_synced: bool, seed: int = 0) -> Result:
    """Each camera is 300 m from a moving drone, is aimed wrongly by its stated error, and has a clock that is off."""
    rng, outcomes = np.random.default_rng(seed), []
    for _ in range(count):
        drone = Position(latitude_deg=rng.uniform(-80, 80), longitude_deg=rng.uniform(-180, 180), altitude_m=200)
        velocity = rng.uniform(0, MAX_SPEED_M_S) * geodesy.direction(rng.uniform(0, 360), rng.uniform(-20, 20))
        first_deg, height_m = rng.uniform(0, 360), rng.uniform(10, 120)
        tracks = {
            TrackKey(f"site/{side_deg}", "cam0", "1"): _film(drone, velocity, side_deg, height_m, is_synced, rng)
            for side_deg in (first_deg, first_deg + rng.uniform(20, 150))
        }
        outcomes += [_score(fix, geodesy.offset(drone, velocity * fix.time_s)) for fix in find_fixes(tracks)]
    inside, errors_m, stated_m = np.array(outcomes).T
    return Result(len(outcomes) / count, inside.mean(), float(np.median(errors_m)), float(np.median(stated_m)))


def _film(
    drone: Position, velocity: np.ndarray, side_deg: float, height_m: float, is_synced: bool, rng: np.random.Generator
) -> list[Bearing]:
    down_deg = math.degrees(math.asin(height_m / RANGE_M))
    camera = geodesy.offset(drone, RANGE_M * geodesy.direction(side_deg, -down_deg))
    heading, tilt = (side_deg + 180 + rng.uniform(-22, 22)) % 360, down_deg + rng.uniform(-12, 12)
    axes = np.array([geodesy.direction(*turn) for turn in ((heading + 90, 0), (heading, tilt - 90), (heading, tilt))])
    believed = {"heading_deg": (heading + rng.normal()) % 360, "tilt_deg": tilt + rng.normal()}
    pose = Pose(**camera.model_dump(), **believed, field_of_view_deg=FIELD_OF_VIEW_DEG, error_deg=1)
    focal_px = SIZE[0] / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEG / 2))
    clock_error_s, bearings = rng.normal(0, TIME_ERROR_S[is_synced]), []
    for time_s in np.arange(-0.5, 0.1, 0.25) + rng.uniform(0, 0.25):
        toward = geodesy.to_metres(geodesy.offset(drone, velocity * time_s)) - geodesy.to_metres(camera)
        *across, ahead = axes @ geodesy.local_axes(camera) @ toward
        x, y = np.divide(SIZE, 2) + focal_px * np.divide(across, ahead) + rng.normal(0, 1, 2)
        angles = pose.bearing((x - 3, y - 3, x + 3, y + 3), SIZE)
        bearings.append(Bearing(camera, *angles, time_s + clock_error_s, TIME_ERROR_S[is_synced]))
    return bearings


def _score(fix: Fix, truth: Position) -> tuple[bool, float, float]:
    miss = geodesy.local_axes(truth) @ (geodesy.to_metres(Position(**vars(fix))) - geodesy.to_metres(truth))
    along, across = (miss @ geodesy.direction(fix.major_azimuth_deg + turn, 0) for turn in (0, 90))
    is_inside = math.hypot(along / fix.major_m, across / fix.minor_m) <= 1 and abs(miss[2]) <= fix.vertical_m
    return is_inside, math.hypot(along, across), fix.major_m


def main() -> None:
    print("| Clocks | Gave a fix | Within its uncertainty | Median error | Median stated |\n|---|---|---|---|---|")
    for name, is_synced in (("Synchronised", True), ("Not synchronised", False)):
        result = simulate(5000, is_synced=is_synced, seed=1)
        print("| {} | {:.1%} | {:.1%} | {:.0f} m | ±{:.0f} m |".format(name, *result))


if __name__ == "__main__":
    main()
