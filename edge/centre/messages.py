"""What a consumer receives, and how it is read from a topic and a payload. `node` is always `site/node`."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import ValidationError

from drone_edge.centre.clock_offset import ClockOffset
from drone_edge.centre.incidents import INCIDENT_TYPE, IncidentEvent
from drone_edge.clock import EARLIEST_UNIX_S, is_clock_synced
from drone_edge.contract import (
    ALERT_TYPE,
    CENTRE_LEVEL,
    MAX_NUMBER,
    MAX_TEXT,
    ROOT,
    AlertEvent,
    Health,
    Info,
    NodeName,
    Payload,
    Reply,
    Time,
    Tracks,
)
from drone_edge.core.errors import describe

MAX_PAYLOAD_BYTES = 256_000
MAX_NODES = 10_000
LATE_S = 10.0
_JPEG_START = b"\xff\xd8\xff"

Body = TypeVar("Body", bound=Payload)


@dataclass(frozen=True)
class Alert:
    """An alert as the centre receives it.

    `captured_s` and `received_s` are Unix times by this computer's clock, even if the node's clock is wrong.
    """

    node: str
    event: AlertEvent
    payload: bytes
    captured_s: float
    received_s: float

    @property
    def kind(self) -> str:
        return self.event.type.removeprefix(ALERT_TYPE)

    @property
    def is_late(self) -> bool:
        """Whether the alert was delayed, at the node or on its way."""
        return self.event.data.late or self.received_s - self.captured_s > LATE_S

    def __str__(self) -> str:
        return f"{self.event}  (late)" if self.is_late else str(self.event)


@dataclass(frozen=True)
class Gap:
    """A range of alerts, numbered `first` to `last`, that have not arrived and that their node cannot resend."""

    node: str
    epoch: str
    first: int
    last: int

    def __str__(self) -> str:
        numbers = f"alert {self.first} is" if self.first == self.last else f"alerts {self.first} to {self.last} are"
        return f"{self.node}: {numbers} missing"


@dataclass(frozen=True)
class Snapshot:
    """The JPEG image that a node took of a track."""

    node: str
    track_id: str
    jpeg: bytes


@dataclass(frozen=True)
class CloseUp:
    """A square JPEG image of a drone that is in view now. The next one for its track replaces it."""

    node: str
    track_id: str
    jpeg: bytes


@dataclass(frozen=True)
class Availability:
    """Whether a node is connected: `online`, `stopped` or `offline`, or empty once the topic has been cleared."""

    node: str
    state: str


@dataclass(frozen=True)
class Report:
    """A node's `tracks`, `health` or `info` message. `made_s` is by this computer's clock."""

    node: str
    body: Tracks | Health | Info
    made_s: float
    is_retained: bool = False  # if so, the broker had kept it from before the subscription


@dataclass(frozen=True)
class Incident:
    """A console's news of an incident. Its `node` is `site/@centre`."""

    node: str
    event: IncidentEvent
    payload: bytes

    @property
    def kind(self) -> str:
        return self.event.type.removeprefix(INCIDENT_TYPE)

    def __str__(self) -> str:
        return str(self.event)


@dataclass(frozen=True)
class Unreadable:
    """A message that could not be parsed, and the reason."""

    node: str
    topic: str
    reason: str
    received_s: float

    def __str__(self) -> str:
        return f"skipped a message on {self.topic!r}: {self.reason!r}"


Message = Alert | Gap | Snapshot | CloseUp | Availability | Report | Incident | Unreadable


class MessageParser:
    """Parses MQTT messages, and converts their times to this computer's clock.

    Unless both clocks are synchronised, a node's clock offset is taken from when its health reports arrive.
    """

    def __init__(self) -> None:
        self._clock_offsets: dict[str, ClockOffset] = {}

    def read(self, topic: str, payload: bytes, received_s: float, *, is_retained: bool = False) -> Message | None:
        """Return the parsed message, `Unreadable` if it is invalid, or None if it only clears a JSON topic.

        The node's name is taken from the topic, since a broker's access rules check nothing else.
        """
        node = node_of(topic)
        try:
            kind, *rest = _checked_subtopic(topic, payload)
            if kind == "replies":
                raise ValueError("it is not a reply")
            if kind in ("snapshots", "close-ups"):
                if not payload.startswith(_JPEG_START):
                    raise ValueError("it is not a JPEG")
                return (Snapshot if kind == "snapshots" else CloseUp)(node, rest[0], payload)
            if kind == "availability":
                return Availability(node, payload[:MAX_TEXT].decode())
            return self._read_json(node, kind, payload, received_s, is_retained) if payload else None
        except ValidationError as error:
            return Unreadable(node, topic, describe(error)[:MAX_TEXT], received_s)
        except ValueError as error:
            return Unreadable(node, topic, str(error), received_s)

    def _read_json(self, node: str, kind: str, payload: bytes, received_s: float, is_retained: bool) -> Message:
        def to_local_clock(time: Time, is_synced: bool) -> float:
            offset = None if is_synced and is_clock_synced(received_s) else self._clock_offsets.get(node)
            time_s = time.timestamp() + (offset.offset_s if offset else 0.0)
            # If the node's clock was never set, it is safer to treat the message as live.
            is_unset = not is_synced and time_s < EARLIEST_UNIX_S
            return received_s if is_unset else min(max(time_s, 0.0), received_s)

        if kind == "alerts":
            event = _parse(AlertEvent, payload)
            event.source = f"{ROOT}/{node}"
            latest_s = max(received_s - abs(event.data.delay_s or 0), 0)
            captured_s = min(to_local_clock(event.time, event.data.clock_synced), latest_s)
            return Alert(node, event, payload, captured_s, received_s)
        if kind == "incidents":
            return Incident(node, _parse(IncidentEvent, payload), payload)
        if kind == "tracks":
            tracks = _parse(Tracks, payload)
            return Report(node, tracks, to_local_clock(tracks.time, tracks.clock_synced))
        if kind == "health":
            health = _parse(Health, payload)
            if not is_retained and (node in self._clock_offsets or len(self._clock_offsets) < MAX_NODES):
                self._clock_offsets.setdefault(node, ClockOffset()).update(health, received_s)
            return Report(node, health, to_local_clock(health.time, is_synced=False), is_retained)
        return Report(node, _parse(Info, payload), received_s)


def node_of(topic: str) -> str:
    return "/".join(topic.split("/")[1:3])


def read_reply(topic: str, payload: bytes) -> Reply | None:
    """Return a node's reply, or None if the message is not a valid one."""
    with suppress(ValueError):
        if topic.split("/")[3:4] == ["replies"] and _checked_subtopic(topic, payload):
            return Reply.model_validate_json(payload)
    return None


def _checked_subtopic(topic: str, payload: bytes) -> list[str]:
    """Return the topic's levels after the node's name. Raise `ValueError` for a bad name or too large a payload."""
    _, site, name, *levels = topic.split("/")
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it is over the limit of {MAX_PAYLOAD_BYTES} bytes")
    _check_name(site, "centre" if [name, *levels] == [CENTRE_LEVEL, "incidents"] else name)
    return levels


@lru_cache(maxsize=MAX_NODES)
def _check_name(site: str, node: str) -> None:
    NodeName(site=site, node=node)


def _parse(model: type[Body], payload: bytes) -> Body:
    body = model.model_validate_json(payload)
    _check_limits(body)
    return body


def _check_limits(body: Payload) -> None:
    """Refuse what is valid by the schema, yet would break a database, a browser or a date."""
    values: list[Any] = [body]
    for value in values:
        kind = type(value)  # quicker than `isinstance`, and this runs for each field of each message
        if kind is float or kind is int:
            if not abs(value) <= MAX_NUMBER:
                raise ValueError("a number is out of range")
        elif kind is str:
            if len(value) > MAX_TEXT:
                raise ValueError(f"a field is over the limit of {MAX_TEXT} characters")
        elif kind is list or kind is tuple:
            values += value
        elif kind is datetime:
            if not 1900 < value.year < 9000:
                raise ValueError("a time is out of range")
        elif value and kind is not bool:
            values += (value if kind is dict else vars(value)).values()
