"""What an operator can do. Each action is logged with the operator's name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from drone_edge.centre.areas import Area, areas_of
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_store import Incident, LogEntry
from drone_edge.centre.console.outages import OutageWatch
from drone_edge.centre.console.quiet import Quiet, QuietRequest, QuietTerms, Spot
from drone_edge.centre.incidents import Verdict
from drone_edge.centre.notifications.notice import local_time
from drone_edge.core.errors import InputError

STEP = 500  # incidents that are judged at a time, so that new alerts are stored in between


@dataclass(frozen=True)
class Actions:
    """One operator's actions, inside the history's transaction. Each returns the incidents that it has changed."""

    history: History
    announcer: Announcer
    outages: OutageWatch
    areas: Sequence[Area]
    operator: str
    now_s: float

    def judge(self, number: int, verdict: Verdict | None) -> list[Incident]:
        """Give an incident a verdict. None takes its verdict back."""
        if not (incidents := self.history.incidents.get([number])):
            raise InputError(f"incident {number} has been joined to another, or deleted")
        return self._judge(incidents, verdict, self.now_s)

    def acknowledge_waiting(self, up_to: int, started_s: float) -> list[Incident]:
        """Acknowledge some more of the waiting incidents up to an id. Those of one click share its time."""
        store = self.history.incidents
        return self._judge(store.get(store.waiting_ids(STEP, up_to)), "acknowledged", started_s)

    def undo_verdicts(self, judged_s: float) -> list[Incident]:
        """Take back some more of the verdicts that were given at exactly this time."""
        store = self.history.incidents
        return self._judge(store.get(store.judged_ids(judged_s, judged_s, STEP)), None, self.now_s)

    def hold(self, number: int, is_held: bool) -> list[Incident]:
        """Hold an incident back from deletion, or release it."""
        incident = self._find(number)
        incident.is_held = is_held
        self.history.incidents.save(incident)
        self._note(incident.id, "held" if is_held else "released")
        return [incident]

    def note_export(self, number: int) -> list[Incident]:
        """Log that an incident is being exported."""
        incident = self._find(number)
        self._note(incident.id, "exported")
        return [incident]

    def start_quiet(self, request: QuietRequest, spot: Spot | None = None) -> list[Incident]:
        """Start a quiet period. It does not cover the incidents that began before it."""
        quiet = Quiet(**vars(request), from_s=self.now_s, operator=self.operator, spot=spot)
        self.history.quiets.start(quiet, [area.name for area in areas_of(quiet.site, self.areas)])
        action = "maintenance" if quiet.is_maintenance else "quiet"
        self._note(None, action, f"{quiet} until {local_time(quiet.until_s)}: {quiet.reason}")
        return []

    def quiet_spot(self, number: int, terms: QuietTerms) -> list[Incident]:
        """Call an incident a false alarm, and quiet the place in each camera's picture where it was last seen."""
        incident = self._find(number)
        for node, alert in self.history.incidents.cameras(incident.id):
            request = QuietRequest(**vars(terms), site=incident.site, node=node, camera=alert.camera)
            self.start_quiet(request, Spot.around(alert))
        self._note(incident.id, "quiet", f"its spot until {local_time(terms.until_s)}: {terms.reason}")
        return self._judge([incident], "false_alarm", self.now_s)

    def end_quiet(self, number: int) -> list[Incident]:
        """End a quiet period early."""
        if quiet := self.history.quiets.end(number, self.now_s):
            self._note(None, "quiet ended", str(quiet))
        return []

    def acknowledge_outages(self, nodes: Collection[str]) -> list[Incident]:
        """Stop the alarm for nodes that have lost sight."""
        for node in self.outages.acknowledge(nodes):
            self._note(None, "outage acknowledged", node)
        return []

    def note_camera_change(self, text: str, *, is_confirmed: bool) -> list[Incident]:
        """Log that a change was sent to a camera, and whether its node has said that it is applied."""
        self._note(None, "camera changed" if is_confirmed else "camera change unconfirmed", text)
        return []

    def _judge(self, incidents: list[Incident], verdict: Verdict | None, judged_s: float) -> list[Incident]:
        for incident in incidents:
            before = replace(incident)
            incident.set_verdict(verdict, self.operator, judged_s)
            self.announcer.announce(before, incident, self.now_s)
            self.history.incidents.save(incident)
            self._note(incident.id, verdict or "undone")
        return incidents

    def _find(self, number: int) -> Incident:
        if incident := self.history.incidents.find(number):
            return incident
        raise InputError(f"there is no incident {number}")

    def _note(self, incident: int | None, action: str, text: str | None = None) -> None:
        self.history.incidents.note(incident, LogEntry(self.now_s, self.operator, action, text))
