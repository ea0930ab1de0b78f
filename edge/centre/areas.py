"""A site's fence and areas, and the severity that they give to a drone's place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import shapely

from drone_edge.centre import geodesy
from drone_edge.centre.incidents import Severity
from drone_edge.centre.triangulation import Fix
from drone_edge.core.pose import Position

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # the lowest first
NEAR_FENCE_M = 2000.0  # a fence further away is taken for another site's


@dataclass(frozen=True, eq=False)
class Area:
    """A named part of a site. One without an outline only gives a severity to the cameras' zones of its name."""

    name: str
    outline: shapely.Geometry | None  # in degrees of longitude and latitude
    severity: Severity | None = None
    site: str | None = None  # None stands for every site
    is_fence: bool = False

    @cached_property
    def size_m2(self) -> float:
        return float(shapely.area(self._local_outline))

    def distance_m(self, position: Position) -> float:
        """Return how far a position is from the area, over the ground. It is zero inside."""
        return float(shapely.distance(self._local_outline, shapely.Point(self._to_local(position))))

    def distance_along_m(self, start: Position, azimuth_deg: float, length_m: float) -> float | None:
        """Return how far a straight line runs before it enters the area, or None if it does not."""
        origin = self._to_local(start)
        line = shapely.LineString([origin, origin + length_m * geodesy.enu_direction(azimuth_deg, 0)[:2]])
        inside = line.intersection(self._local_outline)
        return None if inside.is_empty else inside.distance(shapely.Point(origin))

    def holds(self, position: Position, offsets_m: np.ndarray) -> np.ndarray:
        """Return whether the area holds each of the points that lie so far east and north of a position."""
        return shapely.intersects_xy(self._local_outline, self._to_local(position) + offsets_m)

    def rings(self) -> list[list[list[float]]]:
        """Return the outer and inner edges, as lists of longitude and latitude."""
        return [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(shapely.get_parts(self.outline))]

    @cached_property
    def _origin(self) -> Position:
        return _on_ground(*shapely.get_coordinates(self.outline)[0])

    @cached_property
    def _local_outline(self) -> shapely.Geometry:
        """The outline in metres east and north of its first corner."""

        def to_local(corners: np.ndarray) -> np.ndarray:
            return np.array([self._to_local(_on_ground(*corner)) for corner in corners])

        assert self.outline is not None
        return shapely.transform(self.outline, to_local)

    def _to_local(self, position: Position) -> np.ndarray:
        east, north, up = geodesy.geodetic_to_enu(
            self._origin, _on_ground(position.longitude_deg, position.latitude_deg)
        )
        # The far side of the Earth would otherwise fall onto the near side.
        return np.array([east, north]) if up > -100_000 else np.full(2, -up)


def areas_of(site: str, areas: Sequence[Area]) -> list[Area]:
    """Return the areas that apply to a site."""
    return [area for area in areas if area.site in (None, site)]


def severity_of(areas: Sequence[Area], fix: Fix | None, zones: Sequence[Collection[str]]) -> Severity | None:
    """Return the severity of a drone's place, or None if that is not known.

    `zones` has the zones that hold the drone, for each camera that sees it. The highest severity counts.
    """
    rated = [[area.severity for area in areas if area.severity and is_named(area, names)] for names in zones]
    found = [severity for severities in rated for severity in severities]
    if fix and any(area.outline and area.severity for area in areas):
        found += _severities_around(areas, fix, unrated=[] if found and all(rated) else ["alarm"])
    elif not all(rated):
        return None
    return max(found, key=SEVERITIES.index, default=None)


def is_named(area: Area, zones: Collection[str]) -> bool:
    """Return whether one of a camera's zones has an area's name."""
    return area.name.casefold() in map(str.casefold, zones)


def _severities_around(areas: Sequence[Area], fix: Fix, unrated: list[Severity]) -> list[Severity]:
    """Return the severities at a fix and over its error ellipse. At each point, the smallest area decides."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    axes = [
        fix.major_m * geodesy.enu_direction(fix.major_azimuth_deg, 0)[:2],
        fix.minor_m * geodesy.enu_direction(fix.major_azimuth_deg + 90, 0)[:2],
    ]
    edge_m = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes
    undecided_m = np.vstack([(0, 0), edge_m / 2, edge_m])
    found: list[Severity] = []
    outlined = [area for area in areas if area.outline]
    for area in sorted(outlined, key=lambda area: area.size_m2):
        if area.severity and (is_inside := area.holds(fix.position, undecided_m)).any():
            found.append(area.severity)
            undecided_m = undecided_m[~is_inside]
    if not len(undecided_m):
        return found
    is_near_fence = any(area.is_fence and area.distance_m(fix.position) <= NEAR_FENCE_M for area in outlined)
    return [*found, "warning"] if is_near_fence else found + unrated


def _on_ground(longitude_deg: float, latitude_deg: float) -> Position:
    return Position(latitude_deg=latitude_deg, longitude_deg=longitude_deg, altitude_m=0)
