"""One MQTT connection to the broker, and the events that it reports."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from drone_edge.broker import Broker

_DISCONNECT_WITH_WILL = 0x04
_NO_SUBSCRIBERS = 0x10
_TOO_LARGE = 0x95
_HEADER_BYTES = 16


class Connected(NamedTuple):
    """The broker has accepted the connection."""

    connection: "Connection"


class Disconnected(NamedTuple):
    """The connection has failed, or has ended."""

    connection: "Connection"
    reason: str


class Acknowledged(NamedTuple):
    """The broker has answered a publish."""

    connection: "Connection"
    packet_id: int
    reason: ReasonCode
    time_s: float

    @property
    def is_too_large(self) -> bool:
        return self.reason.value == _TOO_LARGE

    def refusal(self, require_subscriber: bool) -> str | None:
        """Return why an alert that got this answer does not count as delivered, or None if it does."""
        if self.reason.is_failure:
            return f"alerts are refused ({self.reason})"
        return "nobody subscribes to alerts" if self.reason.value == _NO_SUBSCRIBERS and require_subscriber else None


ConnectionEvent = Connected | Disconnected | Acknowledged


class Connection:
    """Connects once, publishes, and passes each event to `on_event` on paho's thread.

    It never reconnects, because paho would then resend its own copies of messages beside those in the outbox.
    `on_event` should only queue the event: an exception there would stop paho's thread.
    """

    def __init__(
        self,
        broker: Broker,
        on_event: Callable[[ConnectionEvent], None],
        will: tuple[str, str] | None = None,
        client_id: str = "",
    ) -> None:
        self._on_event = on_event
        self._max_packet_bytes = sys.maxsize
        client = self._client = broker.client(reconnect=False, client_id=client_id)
        if will:
            client.will_set(*will, qos=1, retain=True)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: on_event(Disconnected(self, str(sys.exc_info()[1])))
        # Under TLS 1.3 a broker rejects a client's certificate only after the handshake, by hanging up.
        hint = "; it may want another client certificate" if broker.is_encrypted else ""
        client.on_disconnect = lambda *_: on_event(Disconnected(self, f"it hung up{hint}"))
        client.on_publish = lambda _client, _data, packet_id, reason, _more: on_event(
            Acknowledged(self, packet_id, reason, time.monotonic())
        )
        client.loop_start()

    def publish(self, topic: str, payload: bytes, *, qos: int = 1, retain: bool = False) -> int | None:
        """Publish a message. Return the id that its acknowledgement will carry, or None if it is too large."""
        if len(topic.encode()) + len(payload) + _HEADER_BYTES > self._max_packet_bytes:
            return None
        return self._client.publish(topic, payload, qos, retain).mid

    def close(self, *, with_will: bool = False) -> None:
        """Disconnect, and report no further events."""
        client = self._client
        # With no callback that leads back here, the client frees its sockets as soon as it is let go.
        client.on_connect_fail = client.on_disconnect = client.on_publish = None
        client.on_connect = lambda late, *_: late.disconnect()
        client.disconnect(ReasonCode(PacketTypes.DISCONNECT, identifier=_DISCONNECT_WITH_WILL) if with_will else None)

    def _on_connect(self, client: Any, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._on_event(Disconnected(self, str(reason)))
            return
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", sys.maxsize)
        client.on_disconnect = lambda _client, _data, _flags, why, _more: self._on_event(
            Disconnected(self, f"disconnected ({why})")
        )
        self._on_event(Connected(self))
