"""The public contract for incidents, which the console publishes. Fields may be added, but none is renamed."""

from typing import Literal

from pydantic import Field

from drone_edge.contract import CENTRE_LEVEL, ROOT, Payload, Score, Time, local_time_text, printable

INCIDENT_TYPE = "drone-edge.incident."

IncidentKind = Literal["opened", "moved", "judged", "closed"]
Severity = Literal["note", "warning", "alarm"]
Verdict = Literal["acknowledged", "false_alarm", "authorised"]


def incident_topic(site: str) -> str:
    return f"{ROOT}/{site}/{CENTRE_LEVEL}/incidents"


class IncidentFix(Payload):
    """Where the drone was last located."""

    time: Time
    latitude_deg: float
    longitude_deg: float
    altitude_m: float
    height_m: float = Field(description="Above the lowest of the cameras")
    major_m: float = Field(description="The semi-major axis of the ellipse that holds it 95% of the time")
    speed_m_s: float | None = Field(default=None, description="Over the ground")
    course_deg: float | None = Field(default=None, description="Clockwise from true north")


class IncidentCamera(Payload):
    """A camera that has seen the drone, and where it last did."""

    node: str = Field(description="site/node")
    camera: str
    track_id: str
    azimuth_deg: float | None = None
    elevation_deg: float | None = None
    zones: list[str] = Field(default=[])


class IncidentData(Payload):
    schema_version: int = Field(default=1, alias="schema")
    incident: int = Field(description="Its number at the console")
    console: str = Field(description="Tells the incidents of two consoles apart")
    site: str
    label: str
    confidence: Score
    first_seen: Time
    last_seen: Time
    severity: Severity
    is_waiting: bool = Field(description="Whether it needs a person now: it has no verdict, and is more than a note")
    verdict: Verdict | None = None
    judged_by: str | None = None
    place: str | None = Field(default=None, description="The fix in words")
    fix: IncidentFix | None = None
    cameras: list[IncidentCamera] = Field(default=[], description="The most recent first")
    merged_into: int | None = Field(default=None, description="The incident that turned out to be the same drone")
    test: bool = False
    late: bool = False


class IncidentEvent(Payload):
    """A CloudEvent on `@centre/incidents`. Each holds the incident's whole state."""

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="Unique, and the same when the event is sent again")
    source: str
    type: Literal[
        "drone-edge.incident.opened",
        "drone-edge.incident.moved",
        "drone-edge.incident.judged",
        "drone-edge.incident.closed",
    ]
    time: Time = Field(description="When the console made the event")
    datacontenttype: Literal["application/json"] = "application/json"
    data: IncidentData

    def __str__(self) -> str:
        data = self.data
        when = local_time_text(self.time)
        kind = self.type.removeprefix(INCIDENT_TYPE).upper()
        state = f"the same drone as {data.merged_into}" if data.merged_into else data.verdict or data.severity
        where = data.place or ", ".join(f"{each.node}/{each.camera}" for each in data.cameras)
        line = f"{when}  {kind:6}  incident {data.incident} at {data.site}: {state.replace('_', ' ')}  {where}"
        return printable(line + "  (test)" * data.test)
