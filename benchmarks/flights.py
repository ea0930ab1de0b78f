"""Simulate flights past a site's cameras, as the messages that the nodes would send. Positions are ENU from `FIELD`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from drone_edge.centre import geodesy
from drone_edge.centre.messages import Alert, Message, Report
from drone_edge.centre.open_track import TIME_ERROR_S
from drone_edge.contract import AlertEvent, Tracks, utc
from drone_edge.core.pose import Pose
from drone_edge.demo.flight import FIELD

START_S = 1_800_000_000.0
STEP_S = 0.25
SIZE = np.array([1920, 1080])
DRONE_M = 0.5
TRACK_LIFE_S = 3.0  # a node ends a track that it has not seen for this long
LOSSES_PER_S = 1 / 20  # in each camera; a loss lasts from 1 to 6 s


@dataclass
class Flight:
    """A drone's path, with one row of `enu_m` for each of `times_s`."""

    times_s: np.ndarray
    enu_m: np.ndarray

    def at(self, time_s: float) -> np.ndarray:
        return np.array([np.interp(time_s, self.times_s, axis) for axis in self.enu_m.T])


def random_flight(rng: np.random.Generator, start_s: float) -> Flight:
    """Return a flight that comes from 400 m away, passes one to three points over the site, and leaves.

    It flies at 5 to 20 m/s and 20 to 100 m up, and hovers at a third of those points.
    """
    speed_m_s = rng.uniform(5, 20)
    height_m = rng.uniform(20, 100)
    distances_m = [400, *rng.uniform(0, 150, rng.integers(1, 4)), 400]
    times_s = [start_s]
    points: list[np.ndarray] = []
    for distance_m in distances_m:
        point = distance_m * geodesy.enu_direction(rng.uniform(0, 360), 0) + (0, 0, height_m * rng.uniform(0.8, 1.2))
        if points:
            times_s.append(times_s[-1] + math.dist(point, points[-1]) / speed_m_s)
        points.append(point)
        if distance_m < 400 and rng.random() < 1 / 3:
            times_s.append(times_s[-1] + rng.uniform(2, 10))
            points.append(point)
    corners = Flight(np.array(times_s), np.array(points))
    steps_s = np.arange(start_s, times_s[-1], STEP_S)
    # A drone takes about 3 s to turn.
    return Flight(
        steps_s, np.array([np.mean([corners.at(t + d) for d in (-1.5, -0.75, 0, 0.75, 1.5)], 0) for t in steps_s])
    )


class SimulatedCamera:
    """A camera on the site's edge that looks roughly across it, with every error that its pose does not describe."""

    def __init__(self, node: str, side_deg: float, rng: np.random.Generator) -> None:
        self.node = node
        self._rng = rng
        self._enu_m = rng.uniform(100, 250) * geodesy.enu_direction(side_deg, 0) + (0, 0, 6)
        self._range_m = rng.uniform(350, 600)
        heading_deg = side_deg + 180 + rng.uniform(-30, 30)
        tilt_deg = rng.uniform(15, 22)
        field_of_view_deg = rng.uniform(60, 90)
        right = geodesy.enu_direction(heading_deg + 90, 0)
        down = geodesy.enu_direction(heading_deg, tilt_deg - 90)
        roll = math.radians(rng.normal(0, 1))
        rolled = np.array([[math.cos(roll), math.sin(roll)], [-math.sin(roll), math.cos(roll)]]) @ [right, down]
        self._axes = np.array([*rolled, geodesy.enu_direction(heading_deg, tilt_deg)])
        self._focal_px = SIZE[0] / 2 / math.tan(math.radians(field_of_view_deg / 2))
        self._barrel = rng.uniform(0, 0.03)
        self._is_synced = bool(rng.random() < 0.5)
        self._clock_error_s = rng.normal(0, TIME_ERROR_S[self._is_synced])
        self.pose = Pose(
            **geodesy.enu_to_geodetic(FIELD, self._enu_m + rng.normal(0, 2, 3)).model_dump(),
            heading_deg=(heading_deg + rng.normal()) % 360,
            tilt_deg=tilt_deg + rng.normal(),
            field_of_view_deg=field_of_view_deg,
        )

    def messages(self, flights: list[Flight]) -> Iterator[tuple[float, Message]]:
        """Yield each message with its true time. A track's id starts with its drone's index."""
        numbers = count()
        tracks: dict[int, _Track] = {}
        end_s = max(flight.times_s[-1] for flight in flights) + 2 * TRACK_LIFE_S
        lost_until_s = [0.0] * len(flights)
        for time_s in np.arange(self._rng.uniform(0, STEP_S), end_s, STEP_S).tolist():
            for drone, flight in enumerate(flights):
                if self._rng.random() < LOSSES_PER_S * STEP_S:
                    lost_until_s[drone] = time_s + self._rng.uniform(1, 6)
                is_flying = flight.times_s[0] <= time_s <= flight.times_s[-1]
                if is_flying and time_s > lost_until_s[drone] and (box := self._box(flight.at(time_s))):
                    if drone not in tracks:
                        tracks[drone] = _Track(f"{drone}-{next(numbers)}", time_s + self._rng.uniform(0.5, 1.5))
                    tracks[drone].box = box
                    tracks[drone].seen_s = time_s
            for drone, track in list(tracks.items()):
                if time_s - track.seen_s >= TRACK_LIFE_S:
                    del tracks[drone]
                    if track.is_open:
                        yield time_s, self._alert("end", track, time_s)
                elif track.seen_s == time_s and time_s >= track.alert_s and not track.is_open:
                    track.is_open = True
                    yield time_s, self._alert("new", track, time_s)
            if seen := [self._fields(track) | {"score": 0.9} for track in tracks.values() if track.seen_s == time_s]:
                made_s = START_S + time_s + self._clock_error_s
                report = Tracks.model_validate(self._view() | {"time": utc(made_s), "tracks": seen})
                yield time_s, Report(self.node, report, made_s)

    def _box(self, enu_m: np.ndarray) -> tuple[float, float, float, float] | None:
        *across, ahead = self._axes @ (enu_m - self._enu_m)
        ideal = np.divide(across, max(ahead, 1e-9))
        if ahead < 1 or math.dist(enu_m, self._enu_m) > self._range_m or abs(ideal).max() > 2:
            return None
        half_px = self._focal_px * DRONE_M / ahead / 2
        noise_px = self._rng.normal(0, 1 + half_px / 5, 2)
        x, y = centre = SIZE / 2 + self._focal_px * ideal * (1 - self._barrel * ideal @ ideal) + noise_px
        return (x - half_px, y - half_px, x + half_px, y + half_px) if ((centre > 0) & (centre < SIZE)).all() else None

    def _view(self) -> dict[str, object]:
        view = {"camera": "cam0", "frame_size": SIZE.tolist(), "camera_position": self.pose}
        return view | {"clock_synced": self._is_synced}

    def _fields(self, track: "_Track") -> dict[str, object]:
        angles = self.pose.bearing(track.box, (SIZE[0], SIZE[1]))
        return {"track_id": track.id, "label": "drone", "box": track.box, **angles._asdict()}

    def _alert(self, kind: str, track: "_Track", time_s: float) -> Alert:
        made_s = START_S + time_s + self._clock_error_s
        data = self._view() | self._fields(track) | {"epoch": "e", "sequence": 0, "confidence": 0.9, "model": ""}
        envelope = {"id": f"{track.id}-{kind}", "source": self.node, "type": f"drone-edge.alert.{kind}"}
        event = AlertEvent.model_validate(envelope | {"time": utc(made_s), "data": data})
        return Alert(self.node, event, event.model_dump_json().encode(), made_s, START_S + time_s)


@dataclass
class _Track:
    id: str
    alert_s: float  # when the node will have seen enough
    box: tuple[float, float, float, float] = (0, 0, 0, 0)
    seen_s: float = 0.0
    is_open: bool = False


def random_scene(seed: int, drones: int) -> tuple[list[Flight], list[tuple[float, Message]]]:
    """Return the flights past two to four cameras, and their messages in time order. Drones start within 10 s."""
    rng = np.random.default_rng(seed)
    cameras = rng.integers(2, 5)
    sides_deg = rng.uniform(0, 360) + np.cumsum(rng.uniform(40, 110, cameras))
    flights = [random_flight(rng, rng.uniform(0, 10)) for _ in range(drones)]
    sent = [SimulatedCamera(f"site/{index}", side, rng).messages(flights) for index, side in enumerate(sides_deg)]
    return flights, sorted((each for messages in sent for each in messages), key=lambda each: each[0])
