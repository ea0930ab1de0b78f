"""Between WGS 84 positions and metres in the frame that turns with the Earth."""

import math

import numpy as np

from drone_edge.core.pose import Position

_RADIUS_M, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3


def to_metres(place: Position) -> np.ndarray:
    up = local_axes(place)[2]
    normal_m = _normal_m(up[2])
    return up * (normal_m + place.altitude_m) - (0, 0, _ECCENTRICITY_SQUARED * normal_m * up[2])


def to_position(point: np.ndarray) -> Position:
    x, y, z = point.tolist()
    lift_m = normal_m = 0.0
    for _ in range(5):  # each round gains two digits
        latitude = math.atan2(z + lift_m, math.hypot(x, y))
        normal_m = _normal_m(math.sin(latitude))
        lift_m = _ECCENTRICITY_SQUARED * normal_m * math.sin(latitude)
    return Position(
        latitude_deg=math.degrees(latitude),
        longitude_deg=math.degrees(math.atan2(y, x)),
        altitude_m=math.hypot(x, y, z + lift_m) - normal_m,
    )


def local_axes(place: Position) -> np.ndarray:
    """Rows: east, north and up."""
    latitude, longitude = math.radians(place.latitude_deg), math.radians(place.longitude_deg)
    rise, level, x, y = math.sin(latitude), math.cos(latitude), math.cos(longitude), math.sin(longitude)
    return np.array([(-y, x, 0), (-rise * x, -rise * y, level), (level * x, level * y, rise)])


def offset(place: Position, east_north_up_m: np.ndarray) -> Position:
    return to_position(to_metres(place) + east_north_up_m @ local_axes(place))


def direction(azimuth_deg: float, elevation_deg: float) -> np.ndarray:
    """A unit vector: east, north and up."""
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    level = math.cos(elevation)
    return np.array([level * math.sin(azimuth), level * math.cos(azimuth), math.sin(elevation)])


def _normal_m(sine_of_latitude: float) -> float:
    return _RADIUS_M / math.sqrt(1 - _ECCENTRICITY_SQUARED * sine_of_latitude**2)
