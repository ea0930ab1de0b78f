"""The public MQTT contract: topics and payloads. Fields may be added, but none is renamed."""

import re
import socket
from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer

from drone_edge.core.pose import Pose, Position

ROOT = "drone-edge"
ALERT_TYPE = "drone-edge.alert."
MAX_TEXT = 1000  # characters in one field; a consumer may refuse more
CLOSE_UP_PX = 256  # the side of the square at a snapshot's top right


def _topic_level(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name := name.strip()):
        raise ValueError("a name is 1 to 64 letters, digits, dots, hyphens or underscores")
    return name


def time_text(time: datetime) -> str:
    """Format a time as the messages do: RFC 3339, to the millisecond."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


Name = Annotated[str, AfterValidator(_topic_level)]
Time = Annotated[AwareDatetime, PlainSerializer(time_text)]
Pixels = Annotated[float, AfterValidator(lambda value: round(value, 1))]
Degrees = Annotated[float, AfterValidator(lambda value: round(value, 3))]
Score = Annotated[float, Field(ge=0, le=1), AfterValidator(lambda value: round(value, 4))]
Corners = Annotated[tuple[Pixels, Pixels, Pixels, Pixels], Field(description="x1, y1, x2, y2 in the frame's pixels")]


def utc(unix_s: float) -> datetime:
    """Convert a Unix time."""
    return datetime.fromtimestamp(unix_s, timezone.utc)


def centre_text(box: tuple[float, float, float, float]) -> str:
    """Format a box's centre for people."""
    return f"({(box[0] + box[2]) / 2:.0f}, {(box[1] + box[3]) / 2:.0f})"


class NodeName(BaseModel):
    """The two topic levels that name a node."""

    site: Name = "default"
    node: Name = Field(default_factory=socket.gethostname, validate_default=True)

    @property
    def topic(self) -> str:
        return f"{ROOT}/{self.site}/{self.node}"


class Payload(BaseModel):
    """The base of every JSON message."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True, protected_namespaces=())


class AlertData(Payload):
    schema_version: int = Field(default=1, alias="schema")
    track_id: str
    epoch: str = Field(description="Changes when the sequence has to start again")
    sequence: int = Field(description="Rises by one for each alert of this node")
    camera: str
    label: str
    confidence: Score = Field(description="How sure the node is that the track is a drone")
    box: Corners
    frame_size: tuple[int, int]
    azimuth_deg: Degrees | None = Field(default=None, description="Clockwise from true north")
    elevation_deg: Degrees | None = Field(default=None, description="Above the horizon")
    bearing_error_deg: Degrees | None = Field(default=None, description="One standard deviation of each angle")
    camera_position: Position | None = None
    zones: list[str] = Field(default=[], description="The camera's zones that hold the box's centre")
    model: str = Field(description="The start of the model file's SHA-256")
    clock_synced: bool
    test: bool = False
    late: bool = Field(default=False, description="Whether it left the node more than 5 s after its frame")
    delay_s: float | None = Field(default=None, description="How long after, if it is late and that is known")


class AlertEvent(Payload):
    """A CloudEvent on `alerts`."""

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="Unique, and the same when the alert is sent again")
    source: str
    type: Literal["drone-edge.alert.new", "drone-edge.alert.update", "drone-edge.alert.end"]
    time: Time = Field(description="When the frame was captured")
    datacontenttype: Literal["application/json"] = "application/json"
    data: AlertData

    def __str__(self) -> str:
        data = self.data
        when = self.time.astimezone().strftime("%Y-%m-%d %H:%M:%S")
        kind = self.type.removeprefix(ALERT_TYPE).upper()
        where = f"{self.source.removeprefix(ROOT + '/')}/{data.camera} at {centre_text(data.box)}"
        line = f"{when}  {kind:6}  {data.label} {data.confidence:.0%}  {where}  track {data.track_id}"
        line += "  (test)" if data.test else ""
        return "".join(filter(str.isprintable, line))  # a node's text must not steer a terminal


class DetectedObject(Payload):
    """One detection in the JSON of `detect`."""

    label: str
    score: Score
    box: Corners
    track_id: str | None = None


class TrackedObject(DetectedObject):
    """One track in the message `tracks`."""

    track_id: str
    withheld: str | None = Field(default=None, description="Why the track has no open alert")
    azimuth_deg: Degrees | None = None
    elevation_deg: Degrees | None = None
    bearing_error_deg: Degrees | None = None


class Tracks(Payload):
    """The message on `tracks`."""

    camera: str
    time: Time
    frame_size: tuple[int, int]
    tracks: list[TrackedObject]
    camera_position: Position | None = None
    clock_synced: bool = False


Status = Literal["ok", "degraded", "blind"]
Sight = Literal["ok", "starting", "no frames", "frozen", "black", "washed out"]


class CameraHealth(Payload):
    """One camera's part of `health`."""

    sight: Sight = "ok"
    fps: float = Field(description="Frames inferred each second, lately")
    frames: int
    dropped: int = Field(description="Frames skipped because a newer one had come")
    runtime: str
    verifier_runtime: str | None = None
    building: str | None = Field(default=None, description="The kind of engine that is being built")
    reconnects: int = 0
    inference_ms: float | None = Field(default=None, description="The median, lately")
    latency_ms: float | None = Field(default=None, description="From capture until tracked; the median, lately")
    canvases_per_frame: float = Field(default=0, description="Passes of the model, lately")


class Health(Payload):
    """The message on `health`."""

    status: Status
    causes: list[str]
    time: Time
    cameras: dict[str, CameraHealth]
    backlog: int = Field(description="Messages waiting in the outbox")
    discarded: int = Field(description="Messages dropped because the outbox was full")
    temperatures_c: dict[str, float]
    connected: bool = True
    alerts: dict[str, int] = Field(default={}, description="Raised by this run: new, update and end")
    delivered: int = Field(default=0, description="Alerts that the broker has accepted from this run")
    missed_snapshots: int = Field(default=0, description="Not made in time, or refused by the broker")


class Info(Payload):
    """The message on `info`."""

    versions: dict[str, str]
    model: str
    labels: list[str]
    cameras: dict[str, str]
    pose: dict[str, Pose] = Field(default={}, description="Of each camera that has one")
