from functools import partial

from drone_edge.alerts.engine import TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.core.frame import Timestamp

BUILDER = EventBuilder("drone-edge/airport/north-3", "0123456789abcdef")


def alert(kind="new", track_id="t-1"):
    return TrackAlert(
        kind, track_id, "cam0", "drone", 0.9312, (812, 203.54, 829, 212), (1920, 1080), Timestamp(0, 1798884903.12)
    )


def add(outbox, kind="new", track_id="t-1", captured_s=0, now_s=0):
    """Returns the alert's entry."""
    outbox.add_alert(partial(BUILDER.alert_event, alert(kind, track_id)), captured_s, now_s)
    return outbox.entries.get(outbox.last_id)
