"""Find where in a camera's picture its false alarms began."""

from drone_edge.centre.console.history import History
from drone_edge.contract import AlertEvent

MAX_SEARCHED_TRACKS = 20_000  # the node's latest
MAX_PLACES = 500

# CROSS JOIN fixes the order of the loops, so that the work does not grow with the other nodes' history.
_SELECT_FIRST_ALERTS = """
SELECT (SELECT payload FROM alerts WHERE track = found.id ORDER BY captured_s LIMIT 1) FROM (
    SELECT tracks.id FROM (SELECT id FROM tracks WHERE node = ? ORDER BY id DESC LIMIT ?) AS latest
    CROSS JOIN tracks ON tracks.id = latest.id
    CROSS JOIN incidents ON incidents.id = tracks.incident
    WHERE camera = ? AND verdict = 'false_alarm' ORDER BY tracks.id DESC LIMIT ?
) AS found
"""


def false_alarm_places(history: History, node: str, camera: str) -> list[tuple[float, float]]:
    """Return the place of each of the camera's latest false alarms, in fractions of the frame's width and height."""
    places = []
    for (payload,) in history.db.execute(_SELECT_FIRST_ALERTS, (node, MAX_SEARCHED_TRACKS, camera, MAX_PLACES)):
        alert = AlertEvent.model_validate_json(payload).data
        x1, y1, x2, y2 = alert.box
        width, height = alert.frame_size
        if not alert.test and width > 0 and height > 0:
            places.append(((x1 + x2) / 2 / width, (y1 + y2) / 2 / height))
    return places
