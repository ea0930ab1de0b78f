"""A centre that asks a node for stills and setups."""

import json
import time
import uuid

from drone_edge.setup_contract import CAMERA_ANSWER
from tests.support.media import wait_until

POSE = {
    "latitude_deg": 56.7,
    "longitude_deg": 12.8,
    "altitude_m": 30,
    "heading_deg": 90,
    "tilt_deg": 10,
    "field_of_view_deg": 60,
}
WHOLE = [[0, 0], [1, 0], [1, 1], [0, 1]]
LEFT = [[0, 0], [0.1, 0], [0.1, 1], [0, 1]]
MIDDLE = [[0.3, 0], [0.7, 0], [0.7, 1], [0.3, 1]]


def request(kind, **fields):
    return {"type": kind, "session": "test", "request_id": uuid.uuid4().hex, "camera": "cam0", "by": "Ann"} | fields


class Centre:
    def __init__(self, listener, topic):
        self.listener = listener
        self.topic = topic

    def answers(self, sent):
        topic = f"{self.topic}/answers/test/cameras/{sent['request_id']}"
        return [CAMERA_ANSWER.validate_json(each.payload) for each in self.listener.messages if each.topic == topic]

    def send(self, sent):
        """Repeat a request until it is answered, as a node that is starting does not hear it."""
        earlier = len(self.answers(sent))
        due_s = 0

        def answered():
            nonlocal due_s
            if not (answers := self.answers(sent)[earlier:]) and time.monotonic() > due_s:
                due_s = time.monotonic() + 0.5
                self.listener.publish(f"{self.topic}/requests", json.dumps(sent))
            return answers

        return wait_until(answered)[0]

    def ask(self, kind, **fields):
        return self.send(request(kind, **fields))

    def still(self, **fields):
        return wait_until(lambda: (answer := self.ask("still", **fields)).type == "still" and answer)

    def edit(self, kind, **fields):
        assert self.ask(kind, revision=self.ask("setup").revision, **fields).type == "applied"

    def change(self, **values):
        self.edit("change", values=values)
