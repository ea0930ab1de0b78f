import math
from itertools import combinations

import numpy as np
import pytest
import shapely

from drone_edge.centre import geodesy
from drone_edge.centre.coverage import Camera, range_m, site_coverage
from drone_edge.centre.triangulation import MIN_ANGLE_DEG, MIN_RANGE_M
from drone_edge.core.options import MASK_GRID
from drone_edge.core.pose import Pose, Position
from drone_edge.core.zones import Zoning, unpack_mask
from tests.support.centre import shape

SIZE = (1920, 1080)
ORIGIN = Position(latitude_deg=60, longitude_deg=10, altitude_m=100)


def pose(enu_m=(0, 0, 0), origin=ORIGIN, **changes):
    position = geodesy.enu_to_geodetic(origin, np.array(enu_m))
    return Pose(**position.model_dump(), **{"heading_deg": 0, "tilt_deg": 10, "field_of_view_deg": 60} | changes)


def sight_line(camera, drone):
    """Return the unit vector from a camera to a drone, or None if the camera cannot find the drone."""
    offset = geodesy.geodetic_to_ecef(drone) - geodesy.geodetic_to_ecef(camera.pose)
    east, north, up = geodesy.enu_axes(camera.pose) @ offset
    distance_m = math.hypot(*offset)
    pixel = camera.pose.pixel(math.degrees(math.atan2(east, north)), math.degrees(math.asin(up / distance_m)), SIZE)
    is_found = pixel and 0 < pixel[0] < SIZE[0] and 0 < pixel[1] < SIZE[1] and distance_m < camera.range_m
    if is_found and camera.packed_mask:
        column, row = np.multiply(pixel, MASK_GRID) // SIZE
        is_found = not unpack_mask(camera.packed_mask)[int(row), int(column)]
    return offset / distance_m if is_found and distance_m > MIN_RANGE_M else None


@pytest.mark.parametrize(("smallest_px", "expected_m"), [(1.5, 73), (8, 73), (12, 48), (None, 0)])
def test_the_range_is_that_of_the_deployment_table(smallest_px, expected_m):
    assert round(range_m(pose(), 1920, smallest_px)) == expected_m


@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_coverage_agrees_with_a_check_of_each_point(seed, has_masks):
    rng = np.random.default_rng(seed)
    cameras = {}
    for index, enu_m in enumerate([(0, 0, 0), (0, 0, 25), *rng.uniform((-40, -40, 0), (40, 40, 50), (3, 3))]):
        aim = {"heading_deg": rng.normal(0, 50), "tilt_deg": rng.uniform(-70, 70) if index > 2 else 10}
        lens = {"field_of_view_deg": rng.uniform(40, 130), "distortion": rng.uniform(-0.4, 0)}
        cameras[str(index)] = Camera(pose(enu_m, roll_deg=rng.normal(0, 30), **aim, **lens), SIZE, 200)
    if has_masks:
        masks = {name: Zoning(masks=rng.uniform(0, 1, (2, 4, 2)).tolist()).packed_mask() for name in cameras}
        cameras = {name: camera._replace(packed_mask=masks[name]) for name, camera in cameras.items()}
    height_m = rng.choice([10, 25, 40])
    coverage = site_coverage(cameras, height_m)
    areas = [*map(shape, coverage.cameras.values()), shape(coverage.fixes)]
    mistakes = 0
    for east_m, north_m in rng.uniform(-200, 200, (200, 2)):
        drone = geodesy.enu_to_geodetic(ORIGIN, np.array([east_m, north_m, height_m]))
        lines = [sight_line(camera, drone) for camera in cameras.values()]
        pairs = combinations([line for line in lines if line is not None], 2)
        has_fix = any(abs(first @ second) < math.cos(math.radians(MIN_ANGLE_DEG)) for first, second in pairs)
        found = shapely.contains_xy(areas, drone.longitude_deg, drone.latitude_deg)
        mistakes += found.tolist() != [*(line is not None for line in lines), has_fix]
    assert mistakes <= 2  # at the edges


def test_a_camera_that_sees_straight_down_and_above_the_horizon_covers_what_is_ahead():
    camera = Camera(pose(tilt_deg=-35, roll_deg=90, field_of_view_deg=130), SIZE, 200)
    area = shape(site_coverage({"a": camera}, 20).cameras["a"])
    assert shapely.contains_xy(area, 10, [60.001, 59.999]).tolist() == [True, False]


@pytest.mark.parametrize("longitude_deg", [10, 179.9999])
def test_the_gaps_are_the_rest_of_the_fence(longitude_deg):
    origin = ORIGIN.model_copy(update={"longitude_deg": longitude_deg})
    fence = shapely.box(longitude_deg - 0.002, 59.999, longitude_deg + 0.002, 60.001)  # 223 m each way
    camera = Camera(pose(origin=origin, tilt_deg=0), SIZE, 100)
    coverage = site_coverage({"a": camera, "twin": camera, "blind": camera._replace(range_m=0)}, 0, fence)
    assert coverage.covered_fraction == pytest.approx(math.pi * 100**2 / 6 / 223**2, abs=0.002)
    assert shape(coverage.gaps).area / fence.area == pytest.approx(1 - coverage.covered_fraction, abs=0.001)
    assert coverage.cameras["blind"] == coverage.fixes == []
    assert coverage.fix_fraction == 0


def test_a_site_without_cameras_is_one_gap():
    coverage = site_coverage({}, 30, shapely.box(10, 60, 10.01, 60.01))
    assert coverage.covered_fraction == 0
    assert shape(coverage.gaps).bounds == pytest.approx((10, 60, 10.01, 60.01))
    assert site_coverage({}, 30).covered_fraction is None
