"""Quiet periods: while one lasts, the incidents that it covers are recorded as authorised, and alarm nobody."""

import sqlite3
from collections.abc import Collection, Sequence
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field, model_validator

from drone_edge.centre.airspace import site_of
from drone_edge.centre.areas import Area, is_named
from drone_edge.centre.open_track import OpenTrack
from drone_edge.centre.triangulation import MAX_RANGE_M, Fix
from drone_edge.contract import AlertData, Name
from drone_edge.core.detections import side_px
from drone_edge.core.errors import InputError

MAX_DAYS = 31
MAX_QUIETS = 1000  # at once
LOCATING_S = 8.0  # how long a drone in the direction of a quiet area may go without a fix
MIN_SPOT_RADIUS = 0.02


class Spot(BaseModel):
    """A circle in a camera's picture, in fractions of the frame's width."""

    x: float
    y: float
    radius: float

    @classmethod
    def around(cls, alert: AlertData) -> "Spot":
        width = max(alert.frame_size[0], 1)
        x1, y1, x2, y2 = alert.box
        radius = max(MIN_SPOT_RADIUS, side_px(alert.box) / width)
        return cls(x=(x1 + x2) / 2 / width, y=(y1 + y2) / 2 / width, radius=radius)


class QuietTerms(BaseModel):
    """Until when, and why, something is to be quiet."""

    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True, extra="forbid")

    until_s: float
    reason: str = Field(min_length=1, max_length=200, pattern=r"^[^\p{Cc}]*$")


class QuietRequest(QuietTerms):
    """What is to be quiet: a site, or one of its areas, nodes or cameras."""

    site: Name
    area: str | None = Field(default=None, max_length=64)
    node: str | None = Field(default=None, max_length=200)  # `site/node`
    camera: str | None = Field(default=None, max_length=1000)
    is_maintenance: bool = False  # if so, a loss of sight raises no alarm either

    @model_validator(mode="after")
    def _check_scope(self) -> "QuietRequest":
        if (self.camera and not self.node) or (self.node and (self.area or site_of(self.node) != self.site)):
            raise ValueError("choose a site, or one area, node or camera of it")
        return self


class Quiet(QuietRequest):
    """A quiet period that an operator has started."""

    id: int = 0
    from_s: float
    operator: str
    spot: Spot | None = None

    def __str__(self) -> str:
        if self.area:
            return f"the area {self.area} of {self.site}"
        camera = " · ".join(filter(None, [self.node, self.camera]))
        return f"a spot in {camera}" if self.spot else camera or f"all of {self.site}"

    def covers(self, track: OpenTrack, fix: Fix | None, is_locating: bool, areas: Sequence[Area]) -> bool:
        """Return whether it covers a track of its site. A drone that `is_locating` may still get a `fix`."""
        if self.area:
            return any(_is_in(area, track, fix, is_locating) for area in areas if area.name == self.area)
        if self.node not in (None, track.key.node) or self.camera not in (None, track.key.camera):
            return False
        spot = self.spot
        return not spot or all(abs(point.place - complex(spot.x, spot.y)) <= spot.radius for point in track.points)

    def excuses(self, node: str, camera: str | None) -> bool:
        """Return whether it explains that a camera cannot see."""
        is_in_scope = self.node in (None, node) and self.camera in (None, camera) and not self.area
        return self.is_maintenance and self.site == site_of(node) and is_in_scope


class QuietStore:
    """Keeps the quiet periods in the history. Those that are over stay too, for the alerts that come late."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def start(self, quiet: Quiet, area_names: Collection[str]) -> None:
        """Store a quiet period, or raise `InputError`."""
        if not 0 < quiet.until_s - quiet.from_s <= MAX_DAYS * 24 * 3600:
            raise InputError(f"a quiet period must end in the future, and within {MAX_DAYS} days")
        if quiet.area and quiet.area not in area_names:
            raise InputError(f"the site's plan has no area {quiet.area}")
        if len(self.at(quiet.from_s)) >= MAX_QUIETS:
            raise InputError(f"there are already {MAX_QUIETS} quiet periods")
        self._db.execute("INSERT INTO quiets VALUES (NULL, ?, ?)", (quiet.until_s, quiet.model_dump_json()))

    def end(self, number: int, now_s: float) -> Quiet | None:
        """End a quiet period now, and return it. Return None if it is over already."""
        ended = next((quiet for quiet in self.at(now_s) if quiet.id == number), None)
        if ended:
            self._db.execute("UPDATE quiets SET until_s = ? WHERE id = ?", (now_s, number))
        return ended

    def is_running(self, number: int, now_s: float) -> bool:
        return any(quiet.id == number for quiet in self.at(now_s))

    def at(self, time_s: float) -> list[Quiet]:
        """Return the quiet periods that include a time."""
        rows = self._db.execute("SELECT id, until_s, quiet FROM quiets WHERE until_s > ?", (time_s,))
        quiets = (_read(*row) for row in rows)
        return [quiet for quiet in quiets if quiet.from_s <= time_s]


@lru_cache(maxsize=2 * MAX_QUIETS)
def _read(number: int, until_s: float, text: str) -> Quiet:
    return Quiet.model_validate_json(text).model_copy(update={"id": number, "until_s": until_s})


def _is_in(area: Area, track: OpenTrack, fix: Fix | None, is_locating: bool) -> bool:
    if fix and area.outline:
        return not area.distance_m(fix.position)
    if all(is_named(area, zones) for zones in track.zone_sets):
        return True
    if not (is_locating and area.outline and track.bearings):
        return False
    bearing = track.bearings[-1]
    return area.distance_along_m(bearing.camera, bearing.azimuth_deg, MAX_RANGE_M) is not None
