"""Where the sun appears in the sky."""

import math
from datetime import datetime

import ephem

from drone_edge.core.pose import Position


def sun_direction(position: Position, time: datetime) -> tuple[float, float]:
    """Return the sun's azimuth and elevation in degrees, with the refraction of a standard atmosphere."""
    observer = ephem.Observer()
    observer.lat = math.radians(position.latitude_deg)
    observer.lon = math.radians(position.longitude_deg)
    observer.elevation = min(max(position.altitude_m, 0), 9000)  # the pressure's formula holds only here
    observer.compute_pressure()
    observer.date = time
    sun = ephem.Sun(observer)
    return math.degrees(sun.az), math.degrees(sun.alt)
