"""A listener that records everything on a broker."""

import json
import re
import threading
from pathlib import Path

from drone_edge.broker import Broker


def documented_bridge(central_port):
    """The manual's settings for a site's Mosquitto, without TLS, to a central one on loopback."""
    bridge = re.search(
        r"^connection .*?(?=```)", (Path(__file__).parents[2] / "docs/centre.md").read_text(), re.M | re.S
    )
    plain = re.sub(r"(?m)^bridge_(ca|cert|key)file.*", "", bridge[0])
    return plain.replace("central.example:8883", f"127.0.0.1:{central_port}") + "restart_timeout 1\n"


class Listener:
    def __init__(self, url, topic="drone-edge/#", qos=1, wait=True):
        self.messages, subscribed = [], threading.Event()
        self._client = Broker.parse(url).client(reconnect=True)
        self._client.on_connect = lambda client, *_: client.subscribe(topic, qos)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _client, _data, message: self.messages.append(message)
        self._client.loop_start()
        assert not wait or subscribed.wait(10)

    def payloads(self, name):
        return [message.payload for message in self.messages if message.topic.split("/")[3] == name]

    def json(self, name):
        return list(map(json.loads, self.payloads(name)))

    def publish(self, topic, payload):
        self._client.publish(topic, payload, qos=1).wait_for_publish(5)

    def close(self):
        self._client.disconnect()
