"""One MQTT connection to the broker, and the events that it reports."""

import fcntl
import sys
import termios
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from paho.mqtt.client import MQTT_ERR_SUCCESS, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from drone_edge.broker import Broker

# More messages than this in this time are a flood. Parsing them would take the interpreter from detection.
FLOOD_MESSAGES = 200
FLOOD_S = 2.0
MAX_RECEIVED_BYTES = 32_000

_DISCONNECT_WITH_WILL = 0x04
_NO_SUBSCRIBERS = 0x10
_PROTOCOL_ERROR = 0x82
_TOO_LARGE = 0x95
_RETAIN_NOT_SUPPORTED = 0x9A
_QOS_NOT_SUPPORTED = 0x9B
_HEADER_BYTES = 16
_IDLE_BYTES = 4000  # on their way to the broker: a few `tracks` messages


class Capabilities(NamedTuple):
    """What a broker offers."""

    can_retain: bool = True
    max_qos: int = 1
    max_packet_bytes: int = sys.maxsize
    max_in_flight: int = sys.maxsize

    def limits(self) -> list[str]:
        """Return what the broker lacks, and what follows from that."""
        limits = {
            "keeps no retained messages, so a new subscriber learns of the node at its next report": self.can_retain,
            "offers only QoS 0, so only a centre's receipt shows that an alert has arrived": self.max_qos,
        }
        return [limit for limit, is_offered in limits.items() if not is_offered]


_EVERYTHING = Capabilities()


class Connected(NamedTuple):
    """The broker has accepted the connection."""

    connection: "Connection"


class Disconnected(NamedTuple):
    """The connection has failed, or has ended."""

    connection: "Connection"
    reason: str
    is_too_large: bool = False  # whether the broker gave a message's size as its reason


class Acknowledged(NamedTuple):
    """The broker has answered a publish."""

    connection: "Connection"
    packet_id: int
    reason: ReasonCode
    time_s: float

    @property
    def is_too_large(self) -> bool:
        return self.reason.value == _TOO_LARGE

    @property
    def has_no_subscribers(self) -> bool:
        return self.reason.value == _NO_SUBSCRIBERS


class Subscribed(NamedTuple):
    """The broker has answered a subscription."""

    connection: "Connection"
    is_granted: bool


class Received(NamedTuple):
    """A message has come."""

    connection: "Connection"
    topic: str
    payload: bytes


class Flooded(NamedTuple):
    """Too many messages have come, and the subscription has been ended."""

    connection: "Connection"


ConnectionEvent = Connected | Disconnected | Acknowledged | Subscribed | Received | Flooded


class Connection:
    """Connects once, publishes, and passes each event to `on_event` on paho's thread.

    It never reconnects, because paho would then resend its own copies of messages beside those in the outbox.
    `on_event` should only queue the event: an exception there would stop paho's thread.
    `capabilities` starts as what is expected of the broker, and becomes what its answer says, even a refusal.
    """

    def __init__(
        self,
        broker: Broker,
        on_event: Callable[[ConnectionEvent], None],
        will: tuple[str, str] | None = None,
        client_id: str = "",
        capabilities: Capabilities = _EVERYTHING,
    ) -> None:
        self.capabilities = capabilities
        self._on_event = on_event
        self._subscription: str | None = None
        self._received = 0
        self._counted_from_s = 0.0
        properties = Properties(PacketTypes.CONNECT)
        properties.MaximumPacketSize = MAX_RECEIVED_BYTES
        client = self._client = broker.client(reconnect=False, client_id=client_id, properties=properties)
        if will:
            client.will_set(*will, qos=capabilities.max_qos, retain=capabilities.can_retain)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: on_event(Disconnected(self, str(sys.exc_info()[1])))
        # Under TLS 1.3 a broker rejects a client's certificate only after the handshake, by hanging up.
        hint = "; it may want another client certificate" if broker.is_encrypted else ""
        client.on_disconnect = lambda *_: on_event(Disconnected(self, f"it hung up{hint}"))
        client.on_publish = lambda _client, _data, packet_id, reason, _more: on_event(
            Acknowledged(self, packet_id, reason, time.monotonic())
        )
        client.on_subscribe = lambda _client, _data, _id, reasons, _more: on_event(
            Subscribed(self, not reasons[0].is_failure)
        )
        client.on_message = self._on_message
        client.loop_start()

    @property
    def is_idle(self) -> bool:
        """Whether nearly all that was published has reached the broker. At QoS 0, only TCP knows that."""
        connection = self._client.socket()
        if connection is None or self._client.want_write():
            return False
        try:
            unacknowledged = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, ValueError):  # paho's thread has just closed it
            return False
        return int.from_bytes(unacknowledged, sys.byteorder) < _IDLE_BYTES

    def max_payload_bytes(self, topic: str, content_type: str = "") -> int:
        return self.capabilities.max_packet_bytes - len(topic.encode()) - len(content_type) - _HEADER_BYTES

    def publish(
        self, topic: str, payload: bytes, *, qos: int = 1, retain: bool = False, content_type: str = ""
    ) -> int | None:
        """Publish a message. Return the id that its acknowledgement will carry, or None if it is too large."""
        if len(payload) > self.max_payload_bytes(topic, content_type):
            return None
        qos = min(qos, self.capabilities.max_qos)
        retain = retain and self.capabilities.can_retain
        return self._client.publish(topic, payload, qos, retain, _properties(content_type)).mid

    def subscribe(self, topic: str) -> None:
        """Subscribe to one topic at QoS 0. Its retained message is ignored."""
        self._subscription = topic
        self._client.subscribe(topic)

    def close(self, *, with_will: bool = False, wait_s: float = 0.0) -> None:
        """Disconnect, and report no further events. Wait up to `wait_s` for the broker to be told."""
        client = self._client
        closed = threading.Event()
        # With no callback that leads back here, the client frees its sockets as soon as it is let go.
        client.on_connect_fail = client.on_publish = client.on_subscribe = client.on_message = None
        client.on_disconnect = lambda *_: closed.set()
        client.on_connect = lambda late, *_: late.disconnect()
        reason = ReasonCode(PacketTypes.DISCONNECT, identifier=_DISCONNECT_WITH_WILL) if with_will else None
        if client.disconnect(reason) == MQTT_ERR_SUCCESS:
            closed.wait(wait_s)

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            if reason.value == _RETAIN_NOT_SUPPORTED:
                self.capabilities = self.capabilities._replace(can_retain=False)
            elif reason.value == _QOS_NOT_SUPPORTED:
                self.capabilities = self.capabilities._replace(max_qos=0)
            self._on_event(Disconnected(self, str(reason)))
            return
        self.capabilities = Capabilities(
            can_retain=bool(getattr(properties, "RetainAvailable", True)),
            max_qos=getattr(properties, "MaximumQoS", 1),
            max_packet_bytes=getattr(properties, "MaximumPacketSize", sys.maxsize),
            max_in_flight=getattr(properties, "ReceiveMaximum", sys.maxsize),
        )
        client.on_disconnect = self._on_disconnect
        self._on_event(Connected(self))

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: ReasonCode, _properties: Any) -> None:
        # For its message_size_limit, Mosquitto puts "too large" into a PUBACK, which paho takes for a protocol error.
        too_large = _TOO_LARGE if flags.is_disconnect_packet_from_server else _PROTOCOL_ERROR
        self._on_event(Disconnected(self, f"disconnected ({reason})", reason.value == too_large))

    def _on_message(self, client: Any, _data: Any, message: MQTTMessage) -> None:
        if message.retain or not self._subscription:
            return
        if time.monotonic() - self._counted_from_s > FLOOD_S:
            self._counted_from_s = time.monotonic()
            self._received = 0
        self._received += 1
        if self._received <= FLOOD_MESSAGES:
            self._on_event(Received(self, message.topic, bytes(message.payload)))
        else:  # here and not later, as the broker sends on until it is told
            client.unsubscribe(self._subscription)
            self._subscription = None
            self._on_event(Flooded(self))


@cache
def _properties(content_type: str) -> Properties | None:
    if not content_type:
        return None
    properties = Properties(PacketTypes.PUBLISH)
    properties.ContentType = content_type
    return properties
