"""Tell a position in words, such as "280 m north-east of west-pole, heading for the yard"."""

import math
from collections.abc import Iterable, Mapping, Sequence

from drone_edge.centre import geodesy
from drone_edge.centre.areas import Area
from drone_edge.centre.triangulation import Fix
from drone_edge.contract import AlertData
from drone_edge.core.pose import Position

HOVERING_M_S = 1.5
LOOK_AHEAD_S = 60.0
_COMPASS = "north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"


def compass_point(azimuth_deg: float) -> str:
    return _COMPASS[round(azimuth_deg / 45) % 8]


def sighting_text(node: str, alert: AlertData) -> str:
    """Describe which camera sees a drone, in which direction, and in which of its zones."""
    parts = [f"{node} {alert.camera}"]
    if alert.azimuth_deg is not None and alert.elevation_deg is not None:
        parts.append(f"bearing {round(alert.azimuth_deg) % 360:03}° ({compass_point(alert.azimuth_deg)})")
        parts.append(f"{abs(alert.elevation_deg):.0f}° {'down' if alert.elevation_deg < 0 else 'up'}")
    return ", ".join(parts + [f"zone {zone}" for zone in alert.zones])


def landmarks_of(cameras: Iterable[tuple[str, Position | None]]) -> dict[str, Position]:
    """Return the positions of cameras, each given with its `site/node`, by the names of their nodes."""
    return {node.partition("/")[2]: position for node, position in cameras if position}


def place_text(fix: Fix, landmarks: Mapping[str, Position], areas: Sequence[Area]) -> str:
    """Describe a fix by the nearest of the landmarks, the area that it is in, and where it is going."""
    offsets_m = {name: geodesy.geodetic_to_enu(position, fix.position)[:2] for name, position in landmarks.items()}
    name, offset_m = min(offsets_m.items(), key=lambda item: math.hypot(*item[1]))
    distance_m = round(math.hypot(*offset_m), -1)
    direction = compass_point(geodesy.enu_azimuth_deg(offset_m))
    parts = [f"{distance_m:.0f} m {direction} of {name}" if distance_m else f"above {name}"]

    outlined = sorted((area for area in areas if area.outline), key=lambda area: area.size_m2)
    holding = [area for area in outlined if not area.distance_m(fix.position)]
    if holding:
        parts.append(f"{'inside' if holding[0].is_fence else 'over'} {_with_article(holding[0].name)}")
    if fix.speed_m_s is not None and fix.course_deg is not None:
        others = [area for area in outlined if area not in holding]
        parts.append(_motion_text(fix.position, fix.speed_m_s, fix.course_deg, others))
    return ", ".join(parts)


def _motion_text(position: Position, speed_m_s: float, course_deg: float, areas: Sequence[Area]) -> str:
    if speed_m_s < HOVERING_M_S:
        return "hovering"
    distances_m = {area: area.distance_along_m(position, course_deg, speed_m_s * LOOK_AHEAD_S) for area in areas}
    ahead = [(area.is_fence, distance_m, area.name) for area, distance_m in distances_m.items() if distance_m]
    goal = f"for {_with_article(min(ahead)[2])}" if ahead else compass_point(course_deg)
    return f"heading {goal} at {speed_m_s:.0f} m/s"


def _with_article(name: str) -> str:
    """Return "the yard" for "yard", but leave a proper name such as "Block C" as it is."""
    return f"the {name}" if name[0].islower() and not name.startswith("the ") else name
