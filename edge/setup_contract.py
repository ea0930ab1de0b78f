"""The MQTT messages with which a centre looks through a camera and sets it up. docs/remote.md describes their use.

Each request goes on the node's `requests`, in at most `MAX_REQUEST_BYTES`, as the broker drops a larger one.
Its answer is one `CameraAnswer` on `answers/<session>/cameras/<request_id>`. Either may be lost: a centre that has
no answer sends the same request again. Fields may be added to an answer, but none is renamed.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from drone_edge.contract import (
    ChunkRequest,
    ClipQuery,
    Hello,
    Name,
    Payload,
    Receipt,
    Side,
    Text,
    Time,
    TrackedObject,
    printable,
)
from drone_edge.core.options import MAX_SIDE_PX
from drone_edge.core.pose import Pose
from drone_edge.core.zones import Zoning

MAX_REQUEST_BYTES = 30_000
MAX_STILL_BYTES = 270_000  # of the whole message
MAX_STILL_SIDE_PX = 1920
MAX_STILL_TRACKS = 100
MAX_HISTORY = 50
MAX_UNDOS = 20

SetupKey = Literal["masks", "zones", "pose"]
Person = Annotated[str, AfterValidator(lambda name: printable(name[:100]).strip())]
_Offset = Annotated[int, Field(ge=0, le=MAX_SIDE_PX)]
Region = Annotated[tuple[_Offset, _Offset, Side, Side], Field(description="x, y, width, height in the frame's pixels")]


class _CameraRequest(Payload):
    session: Name
    request_id: str = Field(pattern=r"^[0-9A-Za-z_-]{1,36}$", description="New for each request, but not for a repeat")
    camera: Text


class StillRequest(_CameraRequest):
    """Asks for a `Still` of the camera's next frame. It needs `remote` to be `view` or `setup`."""

    type: Literal["still"] = "still"
    region: Region | None = Field(default=None, description="It is cut to the frame. The default is the whole frame")
    max_side_px: int = Field(default=1280, ge=16, le=MAX_STILL_SIDE_PX, description="A larger picture is shrunk")
    max_bytes: int = Field(default=MAX_STILL_BYTES, ge=2000, description="For a broker that does not state its limit")


class SetupQuery(_CameraRequest):
    """Asks for the `CameraSetup`. It needs `remote` to be `view` or `setup`."""

    type: Literal["setup"] = "setup"


class _SetupEdit(_CameraRequest):
    revision: Text = Field(description="Of the setup that the person saw. With any other, the request is `stale`")
    by: Person = Field(description="The person's name, for the log")


class SetupChange(_SetupEdit):
    """Changes some keys, all or none. It needs `remote = "setup"`, and the answer is `Applied`."""

    type: Literal["change"] = "change"
    # These two have loose types, so that a bad change gets an answer with its cause.
    values: dict[str, Any] = Field(
        default={}, description="Some keys of `SetupValues`. Each is replaced whole, and a null pose means no pose"
    )
    use_file: list[str] = Field(default=[], description="Keys that go back to the config file's value")


class SetupUndo(_SetupEdit):
    """Undoes the change that `CameraSetup.undoable` names. It needs `remote = "setup"`, and the answer is `Applied`."""

    type: Literal["undo"] = "undo"


class Still(Payload):
    """A picture of one frame, and what the node made of that frame. Nothing is drawn on it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    type: Literal["still"] = "still"
    camera: Text
    time_s: float = Field(ge=0, lt=1e11, description="The Unix time at which the frame was captured")
    clock_synced: bool
    frame_size: tuple[Side, Side]
    region: Region
    picture_size: tuple[Side, Side] = Field(description="The region's size, unless it had to be shrunk")
    jpeg: bytes = Field(description="In URL-safe base64")
    tracks: list[TrackedObject] = Field(
        max_length=MAX_STILL_TRACKS, description="Of the whole frame, with clutter. Those with an alert come first"
    )
    tracks_left_out: int = 0
    view: Text = Field(description="As in `health`: `ok`, `moved`, `frozen` and so on")
    sharpness: float = Field(ge=0, description="Of the region. It is greatest in focus, for one scene in one light")
    masked_fraction: float = Field(ge=0, le=1, description="Of the whole frame")


class SetupValues(Zoning):
    """A camera's `masks`, `zones` and `pose`, as in its table in the config."""

    model_config = ConfigDict(extra="ignore")

    pose: Pose | None = None


class ConsoleValue(Payload):
    """The value that a person gave to one key."""

    by: Text
    time: Time
    value: Any


class HistoryEntry(Payload):
    """One change of a camera's setup."""

    action: Text = Field(description="`change`, `undo`, or `file` for new values in the config. It may gain values")
    keys: list[Text]
    by: Text | None = Field(description="Null for `file`")
    time: Time


class CameraSetup(Payload):
    """What is in force on a camera, and where it comes from."""

    type: Literal["setup"] = "setup"
    camera: Text
    revision: Text = Field(description="Random. It is new after each change and each restart, and never comes again")
    can_change: bool = Field(description="Whether `remote` is `setup`")
    values: SetupValues = Field(description="In force")
    file_values: SetupValues = Field(description="What the config file says")
    from_console: dict[Text, ConsoleValue] = Field(description="By key. Every other key comes from the config file")
    overruled: dict[Text, ConsoleValue] = Field(
        description="By key: a change that lost to a new value in the config file. It stays until the key next changes"
    )
    masked_fraction: float = Field(ge=0, le=1)
    history: list[HistoryEntry] = Field(max_length=MAX_HISTORY, description="Oldest first")
    undoable: HistoryEntry | None = Field(description="The change that an undo would take back")
    fault: Text | None = Field(default=None, description="Why the stored setup cannot be read or written")


class Applied(Payload):
    """Says that a change or an undo is on the disk, and holds from the next frame. A repeat gets the same answer."""

    type: Literal["applied"] = "applied"
    revision: Text = Field(description="The one that this request made. A later change may have replaced it")


class CameraRefusal(Payload):
    """Says that a request was refused, and that nothing has changed."""

    type: Literal["refusal"] = "refusal"
    reason: Text = Field(
        description="`remote off`, `view only`, `no such camera`, `no frame`, `bad request`, `stale`,"
        " `nothing to undo`, `not stored` or `too large`. It may gain values"
    )
    detail: Text = Field(description="The cause, in a sentence for people")


CameraRequest = StillRequest | SetupQuery | SetupChange | SetupUndo
CameraAnswer = Still | CameraSetup | Applied | CameraRefusal
CAMERA_ANSWER: TypeAdapter[CameraAnswer] = TypeAdapter(Annotated[CameraAnswer, Field(discriminator="type")])

RemoteRequest = ClipQuery | ChunkRequest | CameraRequest  # those that the setting `remote` governs
Request = Hello | Receipt | RemoteRequest
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="type")])
