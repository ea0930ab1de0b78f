"""An MQTT connection for video or stills. It is apart from the consumer's, so that no alert waits behind them."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from paho.mqtt.client import MQTT_ERR_SUCCESS, MQTTMessage

from drone_edge.broker import Broker
from drone_edge.centre.messages import MAX_PAYLOAD_BYTES, node_of
from drone_edge.contract import ROOT
from drone_edge.core.backoff import backoff_s
from drone_edge.setup_contract import RemoteRequest


class NodeMessage(NamedTuple):
    """`name` is `info`, `availability`, or the name of an answer."""

    node: str
    name: str
    payload: bytes


class NodeConnection:
    """Sends requests to nodes, and receives their answers. Its one thread does all the work, in `receive`.

    `purpose` ends its client id. `reports` names the topics of each node that it receives too.
    """

    def __init__(
        self,
        broker: Broker,
        site: str | None,
        purpose: str = "video",
        reports: Sequence[str] = ("info", "availability"),
    ) -> None:
        self.session = uuid.uuid4().hex[:12]
        self.is_ready = False
        self.fault: str | None = None
        self._broker = broker
        nodes = f"{ROOT}/{site or '+'}/+"
        self._topics = [(f"{nodes}/{name}", 0) for name in (f"answers/{self.session}/#", *reports)]
        self._received: list[NodeMessage] = []
        self._is_open = False
        self._failures = 0
        self._retry_s = 0.0
        client = self._client = broker.with_id_suffix(purpose).client(reconnect=False)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message

    def send(self, node: str, request: RemoteRequest) -> None:
        self._client.publish(f"{ROOT}/{node}/requests", request.model_dump_json())

    def receive(self, timeout_s: float) -> list[NodeMessage]:
        """Connect if that is due, and return what arrives within the time."""
        try:
            if self._is_open:
                if self._client.loop(timeout_s) != MQTT_ERR_SUCCESS:
                    self._fail("it hung up")
            elif time.monotonic() >= self._retry_s:
                self._client.reconnect()
                self._is_open = True
            else:
                time.sleep(timeout_s)
        except OSError as error:
            self._fail(error.strerror or str(error))
        received = self._received
        self._received = []
        return received

    def close(self) -> None:
        self._client.disconnect()

    def _fail(self, reason: object) -> None:
        if self._is_open or time.monotonic() >= self._retry_s:
            self.fault = f"the nodes cannot be reached through {self._broker}: {reason}"
            self.is_ready = False
            self._is_open = False
            self._retry_s = time.monotonic() + backoff_s(self._failures)
            self._failures += 1

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._fail(reason)
        else:
            client.subscribe(self._topics)

    def _on_subscribe(self, _client: Any, _data: Any, _packet_id: int, reasons: list[Any], _properties: Any) -> None:
        if reasons[0].is_failure:
            self._fail(reasons[0])
        else:
            self.fault = None
            self.is_ready = True

    def _on_message(self, _client: Any, _data: Any, message: MQTTMessage) -> None:
        name = message.topic.split("/", 3)[-1]
        if name.startswith("answers/"):
            self._failures = 0  # only now, as some brokers hang up at the first request
        if len(message.payload) <= MAX_PAYLOAD_BYTES:
            name = name.removeprefix(f"answers/{self.session}/")
            self._received.append(NodeMessage(node_of(message.topic), name, bytes(message.payload)))
