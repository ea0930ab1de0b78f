"""Convert between geodetic positions (WGS 84), ECEF and ENU coordinates.

ECEF is Earth-centred, Earth-fixed. ENU is east, north and up at one position. Both are in metres.
"""

import math

import numpy as np

from drone_edge.core.pose import Position

_SEMI_MAJOR_AXIS_M = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def geodetic_to_ecef(position: Position) -> np.ndarray:
    """Return a position's ECEF coordinates."""
    up = enu_axes(position)[2]
    sin_latitude = up[2]
    radius_m = _prime_vertical_radius_m(sin_latitude)
    z_offset_m = _ECCENTRICITY_SQUARED * radius_m * sin_latitude
    return up * (radius_m + position.altitude_m) - (0, 0, z_offset_m)


def ecef_to_geodetic(point: np.ndarray) -> Position:
    """Return the position of a point that is given in ECEF coordinates."""
    x, y, z = point.tolist()
    z_offset_m = 0.0
    for _ in range(5):  # each iteration gains two digits
        latitude = math.atan2(z + z_offset_m, math.hypot(x, y))
        radius_m = _prime_vertical_radius_m(math.sin(latitude))
        z_offset_m = _ECCENTRICITY_SQUARED * radius_m * math.sin(latitude)
    return Position(
        latitude_deg=math.degrees(latitude),
        longitude_deg=math.degrees(math.atan2(y, x)),
        altitude_m=math.hypot(x, y, z + z_offset_m) - radius_m,
    )


def enu_axes(position: Position) -> np.ndarray:
    """Return the rotation from ECEF to ENU at a position. Its rows are the unit vectors east, north and up."""
    latitude, longitude = math.radians(position.latitude_deg), math.radians(position.longitude_deg)
    sin_lat, cos_lat = math.sin(latitude), math.cos(latitude)
    sin_lon, cos_lon = math.sin(longitude), math.cos(longitude)
    east = -sin_lon, cos_lon, 0
    north = -sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat
    up = cos_lat * cos_lon, cos_lat * sin_lon, sin_lat
    return np.array([east, north, up])


def enu_to_geodetic(origin: Position, enu_m: np.ndarray) -> Position:
    """Return the position that lies `enu_m` east, north and up from `origin`."""
    return ecef_to_geodetic(geodetic_to_ecef(origin) + enu_m @ enu_axes(origin))


def geodetic_to_enu(origin: Position, position: Position) -> np.ndarray:
    """Return how far a position lies east, north and up from `origin`."""
    return enu_axes(origin) @ (geodetic_to_ecef(position) - geodetic_to_ecef(origin))


def enu_azimuth_deg(enu_m: np.ndarray) -> float:
    """Return the direction of an ENU vector, clockwise from north."""
    return math.degrees(math.atan2(enu_m[0], enu_m[1])) % 360


def enu_direction(azimuth_deg: float, elevation_deg: float) -> np.ndarray:
    """Return the ENU unit vector of an azimuth and an elevation."""
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    horizontal = math.cos(elevation)
    return np.array([horizontal * math.sin(azimuth), horizontal * math.cos(azimuth), math.sin(elevation)])


def _prime_vertical_radius_m(sin_latitude: float) -> float:
    return _SEMI_MAJOR_AXIS_M / math.sqrt(1 - _ECCENTRICITY_SQUARED * sin_latitude**2)
