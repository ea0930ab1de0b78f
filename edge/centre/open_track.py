"""What the centre remembers of one camera's track."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from drone_edge.centre.messages import Alert
from drone_edge.centre.triangulation import Bearing, Fix, TrackKey
from drone_edge.contract import AlertData, TrackedObject, Tracks
from drone_edge.core.detections import side_px

TIME_ERROR_S = {True: 0.05, False: 0.2}  # of a capture time, by whether the node's clock is synchronised
_KEPT = 32  # observations: 8 s of `tracks`
_MOVED = 0.008  # of the frame's width, or about half a degree
_MAX_ALTITUDE_M = 100_000
_NOISE_DEG = 0.08
_NOISE_DEG_PER_WIDTH = 6.0  # a box's centre wanders by a tenth of its side, and a frame is about 60° wide


class ImagePoint(NamedTuple):
    """The centre of a track's box at one time."""

    time_s: float
    place: complex  # x + iy, both as fractions of the frame's width


@dataclass(eq=False)
class OpenTrack:
    """A track that has raised an alert, with its recent places in the image and its recent bearings."""

    key: TrackKey
    alert: Alert  # its latest
    first_s: float
    heard_s: float  # when a message about it last arrived
    last_seen_s: float = -math.inf
    points: deque[ImagePoint] = field(default_factory=lambda: deque(maxlen=_KEPT))
    bearings: deque[Bearing] = field(default_factory=lambda: deque(maxlen=_KEPT))
    first_point: ImagePoint | None = None
    fix: Fix | None = None  # the last that it was part of
    has_moved: bool = False  # in the image
    zone_sets: set[frozenset[str]] = field(default_factory=set)  # that its alerts have had
    has_had_course: bool = False
    side: float = 0.0  # of its box, as a fraction of the frame's width
    is_lost: bool = False  # it has ended, or its camera's last `tracks` message left it out
    is_ended: bool = False
    is_streamed: bool = False  # its camera sends `tracks`
    is_settled: bool = False  # it ended so long ago that it stays in its group
    incident: int | None = None  # the console's, once it is stored
    next_point_s: float = -math.inf  # when the console next adds to its stored path
    is_dismissed: bool = False  # it has a verdict and may be no drone, so another track must not hide behind it
    is_authorised: bool = False  # a quiet period has covered it

    @property
    def is_test(self) -> bool:
        return self.alert.event.data.test

    def observe(self, seen: AlertData | TrackedObject, view: AlertData | Tracks, time_s: float) -> None:
        """Record where the track was seen, unless it was seen later. An implausible bearing is left out."""
        if time_s < self.last_seen_s:
            return
        self.last_seen_s = time_s
        width = max(view.frame_size[0], 1)
        x1, y1, x2, y2 = seen.box
        self.points.append(ImagePoint(time_s, complex(x1 + x2, y1 + y2) / 2 / width))
        self.first_point = self.first_point or self.points[0]
        self.side = min(abs(side_px(seen.box)) / width, 1)
        self.has_moved |= abs(self.points[-1].place - self.first_point.place) > _MOVED + self.side / 2

        camera = view.camera_position
        if camera is None or seen.azimuth_deg is None or seen.elevation_deg is None or not seen.bearing_error_deg:
            return
        if abs(camera.altitude_m) < _MAX_ALTITUDE_M and 0 < seen.bearing_error_deg < 90:
            angles = seen.azimuth_deg, seen.elevation_deg, seen.bearing_error_deg
            if self.bearings and vars(self.bearings[-1].camera) == vars(camera):
                camera = self.bearings[-1].camera  # a copy for each bearing would slow the garbage collector
            noise_deg = math.hypot(_NOISE_DEG, _NOISE_DEG_PER_WIDTH * self.side)
            self.bearings.append(Bearing(camera, *angles, time_s, TIME_ERROR_S[view.clock_synced], noise_deg))
