"""A flat map of one site."""

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.core.pose import Position


class Plane:
    """An equirectangular map around one position, in metres east and north. It suits a site of some kilometres."""

    def __init__(self, origin: Position) -> None:
        self._altitude_m = origin.altitude_m
        self._origin = np.array([origin.longitude_deg, origin.latitude_deg])
        beside = geodesy.enu_to_geodetic(origin, np.array([1, 1, 0]))
        self._metres_per_deg = 1 / self._offsets_deg(np.array([beside.longitude_deg, beside.latitude_deg]))

    def to_metres(self, degrees: np.ndarray) -> np.ndarray:
        """Convert longitudes and latitudes to metres east and north."""
        return self._offsets_deg(degrees) * self._metres_per_deg

    def to_degrees(self, metres: np.ndarray) -> np.ndarray:
        """Convert metres east and north to longitudes and latitudes. A longitude may run past 180°."""
        return metres / self._metres_per_deg + self._origin

    def place(self, position: Position) -> np.ndarray:
        """Return how far a position is east, north and up from the origin."""
        east_north = self.to_metres(np.array([position.longitude_deg, position.latitude_deg]))
        return np.append(east_north, position.altitude_m - self._altitude_m)

    def _offsets_deg(self, degrees: np.ndarray) -> np.ndarray:
        return (degrees - self._origin + 180) % 360 - 180
