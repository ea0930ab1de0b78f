"""How far each camera can find a drone, where two cameras can give a fix, and the gaps in a site.

Buildings and hills are not known here, so only a mask hides a drone.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import shapely
from pydantic import BaseModel, Field
from shapely.geometry.base import BaseGeometry

from drone_edge.centre.plane import Plane
from drone_edge.centre.triangulation import MAX_RANGE_M, MIN_ANGLE_DEG, MIN_RANGE_M
from drone_edge.core.errors import InputError
from drone_edge.core.options import MASK_GRID
from drone_edge.core.pose import Pose, Position
from drone_edge.core.zones import unpack_mask

DRONE_M = 0.35
MIN_DRONE_PX = 8.0  # what docs/deploy.md says to plan for, with the starter model
MAX_OVERLAPS = 1000  # pairs of cameras; the work grows with them
_SAMPLES = 64  # along each edge of a frame, and along each curve
_RESOLUTION_M = 0.05

# GeoJSON's coordinates of a MultiPolygon. Each polygon is its outer ring and then its holes, in longitude and latitude.
Polygons = list[list[list[tuple[float, float]]]]


class Camera(NamedTuple):
    """What the coverage needs to know of one camera."""

    pose: Pose
    frame_size: tuple[int, int]
    range_m: float
    gives_bearings: bool = True
    packed_mask: str | None = None


class Coverage(BaseModel):
    """The ground above which a drone at one height is found."""

    cameras: dict[str, Polygons] = Field(description="What each camera covers")
    fixes: Polygons = Field(description="Where two cameras can give a fix")
    gaps: Polygons = Field(default=[], description="What no camera covers inside the fence")
    covered_fraction: float | None = Field(default=None, description="Of the fence's area. Null without a fence")
    fix_fraction: float | None = None


def range_m(pose: Pose, frame_width_px: int, smallest_drone_px: float | None, drone_m: float = DRONE_M) -> float:
    """Return how far a camera can find a drone at its image's centre.

    `smallest_drone_px` is from the camera's health. Pass None for a camera that cannot see.
    """
    if smallest_drone_px is None:
        return 0.0
    return drone_m * pose.focal_px(frame_width_px) / max(MIN_DRONE_PX, smallest_drone_px)


def site_coverage(cameras: Mapping[str, Camera], height_m: float, fence: BaseGeometry | None = None) -> Coverage:
    """Return the coverage for a drone `height_m` above the lowest camera. `fence` is in longitude and latitude."""
    if fence is not None and not fence.area:
        fence = None
    if cameras:
        plane = Plane(min((camera.pose for camera in cameras.values()), key=lambda pose: pose.altitude_m))
    else:
        longitude, latitude = fence.bounds[:2] if fence else (0, 0)
        plane = Plane(Position(latitude_deg=latitude, longitude_deg=longitude, altitude_m=0))
    places = {name: plane.place(camera.pose) - (0, 0, height_m) for name, camera in cameras.items()}
    footprints = {name: _footprint(camera, places[name]) for name, camera in cameras.items()}
    usable = {
        name: footprint & _disc(places[name], MAX_RANGE_M) - _disc(places[name], MIN_RANGE_M)
        for name, footprint in footprints.items()
        if footprint and cameras[name].gives_bearings
    }
    pairs = [(a, b) for a, b in combinations(usable, 2) if usable[a].intersects(usable[b])]
    if len(pairs) > MAX_OVERLAPS:
        raise InputError(f"more than the limit of {MAX_OVERLAPS} pairs of cameras have views that overlap")
    overlaps = [(_area(usable[a] & usable[b]), places[a], places[b]) for a, b in pairs]
    fixes = shapely.union_all([_wide_angle_part(*overlap) for overlap in overlaps if overlap[0]])
    coverage = Coverage(
        cameras={name: _polygons(plane, footprint) for name, footprint in footprints.items()},
        fixes=_polygons(plane, fixes),
    )
    if fence:
        inside = _repair(shapely.transform(fence, plane.to_metres))
        gaps = inside - shapely.union_all(list(footprints.values()))
        coverage.gaps = _polygons(plane, gaps)
        coverage.covered_fraction = round(1 - gaps.area / inside.area, 4)
        coverage.fix_fraction = round((inside & fixes).area / inside.area, 4)
    return coverage


def _polygons(plane: Plane, geometry: BaseGeometry) -> Polygons:
    in_degrees = shapely.transform(shapely.orient_polygons(geometry.simplify(_RESOLUTION_M)), plane.to_degrees)
    parts = [part for part in shapely.get_parts(in_degrees) if part.area]
    return [[list(ring.coords) for ring in shapely.get_rings(part)] for part in parts]


def _footprint(camera: Camera, place: np.ndarray) -> BaseGeometry:
    """Return what a camera sees within its range. `place` is its position, measured up from the drone's level."""
    if not (disc := _disc(place, camera.range_m)):
        return disc
    seen = []
    for part in shapely.get_parts(_unmasked(camera)):
        outer, *holes = (_seen_inside(ring, camera, place, disc) for ring in shapely.get_rings(part))
        seen.append(outer - shapely.union_all(holes) if holes else outer)
    return _area(shapely.union_all(seen)).simplify(_RESOLUTION_M)


def _unmasked(camera: Camera) -> BaseGeometry:
    """Return the part of a camera's frame that it searches, in pixels."""
    if not camera.packed_mask:
        return shapely.box(0, 0, *camera.frame_size)
    return shapely.transform(_clear_cells(camera.packed_mask), lambda corners: corners * camera.frame_size / MASK_GRID)


@lru_cache(maxsize=256)  # a mask seldom changes, but the coverage does with each camera's range
def _clear_cells(packed_mask: str) -> BaseGeometry:
    rows, columns = np.nonzero(~unpack_mask(packed_mask))
    return shapely.coverage_union_all(shapely.box(columns, rows, columns + 1, rows + 1)).simplify(0)


def _seen_inside(ring: shapely.LinearRing, camera: Camera, place: np.ndarray, disc: BaseGeometry) -> BaseGeometry:
    """Return the part of a disc on the drone's level that appears inside a ring of the camera's pixels."""
    pose = camera.pose
    size = camera.frame_size
    border = shapely.get_coordinates(ring.segmentize(max(size) / _SAMPLES))
    azimuths, elevations = np.radians([pose.direction((x, y), size) for x, y in border.tolist()]).T
    rise_m = math.copysign(max(abs(place[2]), _RESOLUTION_M), -place[2])
    # A ray that never reaches the drone's level is ended so far away that no edge between two cuts the disc.
    distances_m = 1 / np.maximum(np.tan(elevations) / rise_m, 1 / (10_000 * camera.range_m))
    outline = place[:2] + distances_m[:, None] * np.column_stack([np.sin(azimuths), np.cos(azimuths)])
    view = _repair(shapely.Polygon(outline))
    # If the ring holds the vertical that points away from that level, its outline encloses what is not seen.
    away = pose.pixel(0, math.copysign(90, -rise_m), size)
    is_inside_out = away and shapely.contains_xy(shapely.Polygon(ring), *away)
    return _area(disc - view if is_inside_out else disc & view)


def _disc(place: np.ndarray, distance_m: float) -> BaseGeometry:
    """Return the part of the drone's level that is within a distance of a camera."""
    radius_m = math.sqrt(max(distance_m**2 - place[2] ** 2, 0))
    return shapely.Point(place[:2]).buffer(radius_m, quad_segs=_SAMPLES // 2)


def _wide_angle_part(overlap: BaseGeometry, first: np.ndarray, second: np.ndarray) -> BaseGeometry:
    """Return the part of an overlap where two cameras' bearings are at least `MIN_ANGLE_DEG` from parallel.

    By the inscribed angle theorem, that is inside a circle through both cameras, as it turns about their baseline.
    """
    baseline = second - first
    if (length_m := math.hypot(*baseline)) < _RESOLUTION_M:
        return shapely.Polygon()
    middle = (first + second) / 2
    radius_m = length_m / 2 / math.sin(math.radians(MIN_ANGLE_DEG))
    centre_m = radius_m * math.cos(math.radians(MIN_ANGLE_DEG))  # from the baseline
    angle = math.atan2(baseline[1], baseline[0])
    along, across = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    extent_m = np.clip((shapely.get_coordinates(overlap) - middle[:2]) @ along, -2 * radius_m, 2 * radius_m)
    steps_m = np.linspace(extent_m.min() - _RESOLUTION_M, extent_m.max() + _RESOLUTION_M, _SAMPLES)
    axial_m = (steps_m * (along @ baseline[:2]) - middle[2] * baseline[2]) / length_m
    off_axis_squared = steps_m**2 + middle[2] ** 2 - axial_m**2
    half_chords_m = np.sqrt(np.maximum(radius_m**2 - axial_m**2, 0))

    def within(distances_m: np.ndarray) -> BaseGeometry:
        """Return the ground that is within these distances of the baseline."""
        sides = np.sqrt(np.maximum(distances_m**2 - off_axis_squared, 0))[:, None] * across
        spine = middle[:2] + steps_m[:, None] * along
        return _repair(shapely.Polygon(np.concatenate([spine + sides, (spine - sides)[::-1]])))

    return _area(overlap & within(centre_m + half_chords_m)) - within(centre_m - half_chords_m)


def _repair(polygon: BaseGeometry) -> BaseGeometry:
    """Return a valid geometry for a polygon that may touch or cross itself."""
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _area(geometry: BaseGeometry) -> BaseGeometry:
    """Return an intersection without the lines and points where its shapes only touch."""
    return geometry if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon) else geometry.buffer(0)
