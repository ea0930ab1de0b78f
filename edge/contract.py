"""The public MQTT contract: topics and payloads. Fields may be added, but none is renamed."""

import math
import re
import socket
from datetime import datetime, timezone
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer

from drone_edge.core.options import MASK_GRID, MAX_SIDE_PX
from drone_edge.core.pose import Pose, Position

ROOT = "drone-edge"
CENTRE_LEVEL = "@centre"  # stands in a topic where a node's name would, and no name can take it
ALERT_TYPE = "drone-edge.alert."
ALERT_CONTENT_TYPE = "application/cloudevents+json"
MAX_TEXT = 1000  # characters in one field; a consumer may refuse more
CLOSE_UP_PX = 256  # the side of the square at a snapshot's top right
MAX_NUMBER = 2**53
MAX_EPOCHS = 200  # that a node lists
MAX_RANGES = 64  # in one list of a receipt
MAX_SESSION_AGE_S = 1e10
MAX_QUERIED_TRACKS = 50
MAX_LISTED_CLIPS = 8  # of one track, in one answer
MAX_CHUNK_BYTES = 200_000


def _topic_level(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name := name.strip()):
        raise ValueError("a name is 1 to 64 letters, digits, dots, hyphens or underscores")
    return name


def printable(text: str) -> str:
    """Remove what could steer a terminal."""
    return "".join(filter(str.isprintable, text))


def time_text(time: datetime) -> str:
    """Format a time as the messages do: RFC 3339, to the millisecond."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def local_time_text(time: datetime) -> str:
    """Format a time for people, in this computer's time zone."""
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


Name = Annotated[str, AfterValidator(_topic_level)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Number = Annotated[int, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Time = Annotated[AwareDatetime, PlainSerializer(time_text)]
Pixels = Annotated[float, AfterValidator(lambda value: round(value, 1))]
Degrees = Annotated[float, AfterValidator(lambda value: round(value, 3))]
Score = Annotated[float, Field(ge=0, le=1), AfterValidator(lambda value: round(value, 4))]
Corners = Annotated[tuple[Pixels, Pixels, Pixels, Pixels], Field(description="x1, y1, x2, y2 in the frame's pixels")]
PackedMask = Annotated[str, Field(pattern=f"^[A-Za-z0-9+/]{{{math.prod(MASK_GRID) // 6}}}$")]  # 6 bits a character
Side = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
_Bounded = Annotated[float, Field(ge=-1e6, le=1e6)]
_Seconds = Annotated[_Bounded, AfterValidator(lambda value: round(value, 3))]
_Coordinate = Annotated[_Bounded, AfterValidator(lambda value: round(value, 1))]
TimedBox = tuple[_Seconds, _Coordinate, _Coordinate, _Coordinate, _Coordinate]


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
    epoch: str = Field(description="Changes whenever a sequence number could otherwise be used twice")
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
        when = local_time_text(self.time)
        kind = self.type.removeprefix(ALERT_TYPE).upper()
        where = f"{self.source.removeprefix(ROOT + '/')}/{data.camera} at {centre_text(data.box)}"
        line = f"{when}  {kind:6}  {data.label} {data.confidence:.0%}  {where}  track {data.track_id}"
        if data.azimuth_deg is not None and data.elevation_deg is not None:
            line += f"  bearing {round(data.azimuth_deg, 1) % 360:.1f} deg, elevation {data.elevation_deg:.1f} deg"
        line += f"  in {', '.join(data.zones)}" if data.zones else ""
        line += "  (test)" if data.test else ""
        return printable(line)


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


class SequenceRange(Payload):
    """The alerts of an epoch from `first` to `last`. There are none if `first` is the greater."""

    epoch: Text
    first: Number
    last: Number


class HeldRange(SequenceRange):
    """The alerts of an epoch that a node's outbox holds."""

    unconfirmed: int = 0


Status = Literal["ok", "degraded", "blind"]
Sight = Literal["ok", "starting", "no frames", "frozen", "black", "washed out"]
# What is wrong with a picture. A centre of release 0.1.0 drops a report with any other `sight`, so these are apart.
View = Literal[
    "ok", "frozen", "black", "washed out", "covered", "dark", "masked", "dazzled", "fogged", "blurred", "moved"
]


class CameraHealth(Payload):
    """One camera's part of `health`."""

    sight: Sight = "ok"
    view: str | None = Field(default=None, description="`sight` in more detail. It may gain values")
    smallest_drone_px: float | None = Field(default=None, description="That would stand out from the noise and blur")
    frame_size: tuple[Side, Side] | None = Field(default=None, description="Of the latest frame")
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
    backlog: int = Field(description="Messages that the broker has yet to accept")
    discarded: int = Field(description="Undelivered messages that a full or corrupt outbox has lost")
    temperatures_c: dict[str, float]
    connected: bool = True
    alerts: dict[str, int] = Field(default={}, description="Raised by this run: new, update and end")
    delivered: int = Field(default=0, description="Alerts that the broker has accepted from this run")
    missed_snapshots: int = Field(default=0, description="Not made in time, or refused by the broker")
    run_id: str | None = Field(default=None, description="Changes each time that the service starts")
    unconfirmed: int = Field(default=0, description="Alerts in the outbox that no centre has confirmed")
    confirmed_by: str | None = Field(default=None, description="The consumer that last sent a receipt")
    confirmed_at: Time | None = None
    log: list[HeldRange] = Field(default=[], max_length=MAX_EPOCHS, description="The present epoch is the last")


class Info(Payload):
    """The message on `info`."""

    versions: dict[str, str]
    model: str = Field(description="The first camera's")
    labels: list[str] = Field(description="Of all the cameras' models")
    cameras: dict[str, str]
    models: dict[str, str] = Field(default={}, description="Of each camera")
    pose: dict[str, Pose] = Field(default={}, description="Of each camera that has one")
    masked: dict[str, PackedMask] = Field(
        default={}, description="Of each camera that has masks: {}x{} bits in base64".format(*MASK_GRID)
    )
    remote: str | None = Field(default=None, description="The node's setting. Release 0.1.0 has none")


class Hello(Payload):
    """A message that a client sends to itself on `requests`, to see whether it can read there."""

    type: Literal["hello"] = "hello"
    run_id: Text
    is_probe: bool = Field(default=False, description="False only for the service")


class ReplayRequest(Payload):
    """What a consumer asks a node for. A request for no message is answered with the node's `log`."""

    missing: list[SequenceRange] = Field(default=[], max_length=MAX_RANGES)
    earlier: list[SequenceRange] = Field(
        default=[], max_length=MAX_RANGES, description="Not wanted if a centre confirmed them before the session began"
    )
    session_age_s: float = Field(default=0, ge=0, le=MAX_SESSION_AGE_S)
    snapshots: list[Text] = Field(default=[], max_length=MAX_RANGES, description="Track ids")
    max_messages: int = Field(default=50, ge=1)
    info: bool = Field(default=False, description="Whether to publish `info` again")

    @property
    def asks_for_messages(self) -> bool:
        return bool(self.missing or self.earlier or self.snapshots)


class Receipt(Payload):
    """A consumer's message on `requests`: what it has stored, and what it asks for."""

    type: Literal["receipt"] = "receipt"
    session: Name = Field(description="The reply goes to replies/<session>")
    consumer: Annotated[str, AfterValidator(lambda name: printable(name[:100]))]
    stored: list[SequenceRange] = Field(default=[], max_length=MAX_RANGES)
    request: ReplayRequest | None = None


class TrackQuery(Payload):
    """A track whose clips are wanted."""

    camera: Text
    track_id: Text
    after: Number = Field(default=0, description="The last serial number that is already known")


class ClipQuery(Payload):
    """A centre's message on `requests`. The answer is a `ClipList` on `answers/<session>/clips`."""

    type: Literal["clips"] = "clips"
    session: Name
    tracks: list[TrackQuery] = Field(max_length=MAX_QUERIED_TRACKS)


class ChunkRequest(Payload):
    """A centre's message on `requests`. The answer is bytes on `answers/<session>/chunks/<serial>/<offset>`."""

    type: Literal["chunk"] = "chunk"
    session: Name
    serial: Number
    offset: int = Field(ge=0, le=2**40)
    max_bytes: int = Field(default=MAX_CHUNK_BYTES, ge=1)


ClipRequest = ClipQuery | ChunkRequest


class Reply(Payload):
    """A node's message on `replies/<session>`. It may answer only a part of the request."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    log: list[HeldRange] = Field(default=[], max_length=MAX_EPOCHS)
    alerts: list[str] = Field(default=[], description="Each as it would be sent on `alerts`")
    lost: list[SequenceRange] = Field(default=[], description="The node no longer has these")
    skipped: list[SequenceRange] = Field(default=[], description="Confirmed before the session began")
    snapshots: dict[Text, bytes | None] = Field(default={}, description="By track id; null if there is none to send")
    later_snapshots: list[Text] = Field(default=[], description="Tracks whose snapshots may yet be made")


class Answer(NamedTuple):
    """A node's message on `answers/<session>/<name>`."""

    name: str
    payload: bytes


class Refusal(Payload):
    """The message on `answers/<session>/refusal`."""

    reason: Text = Field(description="`remote off` or `recording off`. It may gain values")


class ClipFile(Payload):
    """A complete clip. Its bytes are those of its Matroska video, followed by those of its notes."""

    serial: Number
    size_bytes: Number
    video_bytes: Number
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class TrackClips(Payload):
    """The clips of one track, oldest first."""

    camera: Text
    track_id: Text
    clips: list[ClipFile] = Field(max_length=MAX_LISTED_CLIPS)
    has_more: bool = Field(description="Whether it is still being recorded, or has more clips than are listed")


class ClipList(Payload):
    """The message on `answers/<session>/clips`. It may answer only a part of the query."""

    tracks: list[TrackClips] = Field(max_length=MAX_QUERIED_TRACKS)


class ClipHeader(Payload):
    """The first line of a clip's notes."""

    format_version: Literal[1] = 1
    start_s: float = Field(ge=0, lt=1e11, description="The Unix time of the first frame")
    frame_size: tuple[Side, Side] = Field(description="The camera's, which the boxes are in")
    is_original: bool = Field(description="Whether the video is the camera's own stream")


class ClipNote(Payload):
    """Each further line of a clip's notes."""

    boxes: dict[Text, list[TimedBox]] = Field(description="By track id: seconds into the video, x1, y1, x2, y2")
    frames_left_out: int = Field(default=0, description="Since the line before")
