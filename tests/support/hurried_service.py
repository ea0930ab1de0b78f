"""`drone-edge`, with its waits shortened so that hours of faults fit in minutes.

With ALERTS_PER_FRAME set, a script takes the place of the alert rules, and raises that many until ALERTS are out.
With EVERY_FRAME set, a camera waits for its last frame to be taken, so that no time goes on frames that are dropped.
"""

import os
import random
import uuid
from dataclasses import replace

from drone_edge import pipeline
from drone_edge.alerts.engine import TrackAlert
from drone_edge.camera.newest import NewestFrame
from drone_edge.cli import main
from drone_edge.core import backoff
from drone_edge.delivery import session, storage
from drone_edge.evidence.snapshots import SnapshotEncoder
from drone_edge.service import health


class ScriptedAlertEngine:
    _left = int(os.environ.get("ALERTS", "0"))  # of the class, since a stall replaces the engine

    def __init__(self, camera, *_):
        self._camera = camera
        self._open = []
        self._random = random.Random(self._left)

    @property
    def open_alerts(self):
        return list(self._open)

    def is_open(self, track):
        return False

    def update(self, visible, ended, frame):
        count = min(int(os.environ["ALERTS_PER_FRAME"]), self._left)
        ScriptedAlertEngine._left -= count
        return [self._next(frame.captured) for _ in range(count)]

    def _next(self, now):
        kind = "new" if len(self._open) < 5 else self._random.choice(["update", "end"])
        if kind == "new":
            track_id = uuid.uuid4().hex[:12]
            self._open.append(TrackAlert(kind, track_id, self._camera, "drone", 0.9, (8, 8, 16, 16), (32, 32), now))
        return replace(self._open.pop(0) if kind == "end" else self._open[-1], kind=kind, captured=now)


def offer_for_every_alert(encoder, image, _boxes, offer=SnapshotEncoder.offer):
    """The script's alerts have no tracks."""
    offer(encoder, image, dict.fromkeys(encoder._wanted, (8, 8, 16, 16)))


def offer_in_turn(newest, frame, offer=NewestFrame.offer):
    with newest._changed:
        newest._changed.wait_for(lambda: newest._newest is None, 1)
    offer(newest, frame)


def take_in_turn(newest, timeout_s, take=NewestFrame.take):
    frame = take(newest, timeout_s)
    newest.wake()
    return frame


session.ANSWER_S = 1.5
backoff.DELAYS_S = (0.05,)
storage.RETRY_S = 0.3
health.PUBLISH_EVERY_S = 0.15
if "ALERTS_PER_FRAME" in os.environ:
    pipeline.AlertEngine = ScriptedAlertEngine
    SnapshotEncoder.offer = offer_for_every_alert
if "EVERY_FRAME" in os.environ:
    NewestFrame.offer, NewestFrame.take = offer_in_turn, take_in_turn
main()
