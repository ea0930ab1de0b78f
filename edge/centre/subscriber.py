"""A consumer's connection to the broker."""

import logging
import queue
import sys
import threading
import time
import uuid
from typing import Any, NamedTuple

from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from drone_edge.broker import Broker, connect_failure
from drone_edge.centre.messages import MAX_PAYLOAD_BYTES
from drone_edge.centre.read_check import PROBE_WAIT_S, ReadCheck
from drone_edge.contract import Hello
from drone_edge.core.errors import DroneEdgeError

log = logging.getLogger(__name__)

SESSION_S = 7 * 24 * 3600  # how long the broker keeps alerts for a consumer that is away
WINDOW = 500  # messages received and not yet acknowledged
MAX_WAITING = 50_000  # beyond this, messages that need no acknowledgement are dropped
# Some brokers hang up on a client that their rules do not let publish. After a few times, it only listens for a while.
MAX_HANG_UPS = 3
LISTEN_ONLY_S = 600.0


class RawMessage(NamedTuple):
    """A message that waits to be read. It is kept in place of paho's own, which takes kilobytes."""

    topic: str
    payload: bytes
    received_s: float
    connection_id: int
    is_retained: bool = False
    packet_id: int = 0
    qos: int = 0

    @classmethod
    def of(cls, received: MQTTMessage, connection_id: int = 0) -> "RawMessage":
        payload = bytes(received.payload[: MAX_PAYLOAD_BYTES + 1])  # enough to refuse it
        return cls(received.topic, payload, time.time(), connection_id, received.retain, received.mid, received.qos)


class Topics(NamedTuple):
    """What a consumer subscribes to."""

    nodes: dict[str, int]  # filters for the nodes' messages, each with its QoS
    probe: str
    replies: str | None
    outdated: list[str]  # what earlier runs of the session subscribed to


class Subscriber:
    """Connects in the background, reconnects by itself, and puts what arrives into `inbox`.

    On each connection it publishes a probe to itself, to prove that it can read.
    """

    def __init__(self, broker: Broker, topics: Topics, client_id: str, *, is_persistent: bool) -> None:
        # Python 3.10's SimpleQueue can hang on a timeout of 0.
        self.inbox: queue.Queue[RawMessage | None] = queue.Queue()
        self.connection_id = 0
        self.check = ReadCheck()  # of the present connection
        self.connection_fault: str | None = "connecting"
        self._broker = broker
        self._topics = topics
        self._session_s = SESSION_S if is_persistent else 0
        self._probe = Hello(run_id=uuid.uuid4().hex[:12], is_probe=True).model_dump_json().encode()
        self._answered = threading.Event()
        self._nodes_packet_id = 0
        self._is_publishing = False
        self._may_publish_s = 0.0
        self._hang_ups = 0
        self._logged: set[str] = set()

        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = self._session_s
        # No MaximumPacketSize: each message that Mosquitto 2.0.11 withholds for it narrows the window for good.
        properties.ReceiveMaximum = WINDOW
        client = self._client = broker.client(reconnect=True, client_id=client_id, properties=properties, resume=True)
        client.manual_ack_set(True)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        client.on_connect_fail = lambda *_: self._set_fault(connect_failure(sys.exc_info()[1]))
        client.loop_start()

    @property
    def fault(self) -> str | None:
        """Why nothing can arrive, or None once there is evidence that messages do."""
        check = self.check
        return self.connection_fault or check.fault or (None if check.has_read else "it has yet to read anything")

    def require_subscription(self, timeout_s: float) -> None:
        """Raise unless the broker accepts the subscription, and then wait for the outcome of the probe."""
        if not self._answered.wait(timeout_s) or self.connection_fault:
            reason = self.connection_fault if self._answered.is_set() else "it does not answer"
            raise DroneEdgeError(f"cannot subscribe on {self._broker}: {reason}")
        deadline = time.monotonic() + 2 * PROBE_WAIT_S
        while not (self.check.has_read or self.check.fault) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.poll()

    def poll(self) -> None:
        """Send a probe if one is due, and log what has changed."""
        check = self.check
        if self.connection_fault:
            return
        if not self._is_publishing:
            self._start_publishing()
        elif check.is_probe_due:
            self._send_probe()
        notes = {check.fault} if check.fault else set()
        if self._topics.replies and (check.cannot_write or self._hang_ups >= MAX_HANG_UPS):
            notes.add("it cannot confirm alerts or ask for lost ones; let it write drone-edge/+/+/requests")
        for note in notes - self._logged:
            log.warning("on %s %s", self._broker, note)
        if self._logged - notes and check.has_echo and not notes:
            log.info("on %s it can read and confirm alerts again", self._broker)
        if check.has_read or check.fault:
            self._logged = notes

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish at QoS 0, or drop the message if that is not possible now."""
        if self._is_publishing:
            self._client.publish(topic, payload)

    def wake_reader(self) -> None:
        """End a wait for `inbox`, by putting None there."""
        if self.inbox.empty():
            self.inbox.put(None)

    def acknowledge(self, raw: RawMessage) -> None:
        if raw.connection_id == self.connection_id:  # on a later connection, the packet id may mean another message
            self._client.ack(raw.packet_id, raw.qos)

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def _start_publishing(self) -> None:
        """Subscribe to the echo and the replies. This is apart from the rest, as the broker may refuse it."""
        if time.monotonic() >= self._may_publish_s:
            self._is_publishing = True
            self._client.subscribe([(topic, 0) for topic in (self._topics.probe, self._topics.replies) if topic])
            self._send_probe()

    def _send_probe(self) -> None:
        self.check.note_probe()
        self._client.publish(self._topics.probe, self._probe)

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: Any, properties: Any) -> None:
        is_shared = any(topic.startswith("$share/") for topic in self._topics.nodes)
        if reason.is_failure:
            self._set_fault(str(reason))
        elif is_shared and not getattr(properties, "SharedSubscriptionAvailable", True):
            self._set_fault("it has no shared subscriptions, so consumers cannot form a group")
        else:
            if (kept_s := getattr(properties, "SessionExpiryInterval", self._session_s)) < self._session_s:
                log.warning("%s keeps the session for only %d s; after that, nodes resend", self._broker, kept_s)
            if self._topics.outdated:
                client.unsubscribe(self._topics.outdated)
            _, self._nodes_packet_id = client.subscribe(list(self._topics.nodes.items()))

    def _on_subscribe(self, _client: Any, _data: Any, packet_id: int, reasons: list[Any], _properties: Any) -> None:
        if packet_id != self._nodes_packet_id:
            return
        if not reasons[0].is_failure:
            self._start_publishing()
        self._set_fault(str(reasons[0]) if reasons[0].is_failure else None)

    def _on_message(self, _client: Any, _data: Any, received: MQTTMessage) -> None:
        topic = received.topic
        if topic.endswith("/requests") and not received.qos:  # this consumer's probe, or another's
            self.check.note_message(is_echo=received.payload == self._probe)
            return
        self.check.note_message(is_alert=topic.endswith("/alerts"))
        if received.qos or self.inbox.qsize() < MAX_WAITING:
            self.inbox.put(RawMessage.of(received, self.connection_id))

    def _on_disconnect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if self._is_publishing:
            self._hang_ups = self._hang_ups + 1 if self.check.is_awaiting_echo else 0
            if self._hang_ups >= MAX_HANG_UPS:
                self._may_publish_s = time.monotonic() + LISTEN_ONLY_S
        if not (self.connection_fault and self._answered.is_set()):
            self._set_fault(f"disconnected ({reason})")
        self._is_publishing = False
        self.connection_id += 1
        self.check = ReadCheck()

    def _set_fault(self, fault: str | None) -> None:
        if self._answered.is_set() and bool(fault) != bool(self.connection_fault):
            log.warning("lost %s; reconnecting" if fault else "connected to %s", self._broker)
        self.connection_fault = fault
        self._answered.set()
