"""Publish each node as a Home Assistant device, by MQTT discovery."""

import hashlib
import json
import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from drone_edge.broker import Broker
from drone_edge.centre.airspace import OpenTrack
from drone_edge.centre.bridges.situation import Situation
from drone_edge.centre.node_registry import NodeState

log = logging.getLogger(__name__)

PREFIX = "homeassistant"
_WILL_KEPT_S = 24 * 3600  # to Home Assistant, no message means unavailable too
_ENTITIES: dict[str, tuple[str, dict[str, Any]]] = {
    "drone": ("binary_sensor", {"name": "Drone", "device_class": "occupancy", "icon": "mdi:quadcopter"}),
    "test": ("binary_sensor", {"name": "Test alert", "entity_category": "diagnostic"}),
    "status": ("sensor", {"name": "Status", "device_class": "enum", "options": get_args(NodeState)}),
}


class HomeAssistantBridge:
    """Publishes the nodes' states. Every message is retained, so Home Assistant may start at any time."""

    name = "Home Assistant"

    def __init__(self, broker: Broker) -> None:
        # Each run has its own, so the device of a node that was removed between two runs stays unavailable.
        self._availability_topic = f"{PREFIX}/drone-edge/bridge/{uuid.uuid4().hex[:12]}"
        self._sent: dict[str, str] = {}
        self._connection_id = 0
        self._sent_connection_id = 0
        self._refusal = ""
        client = self._client = broker.with_id_suffix("home-assistant").client(reconnect=True)
        will = Properties(PacketTypes.WILLMESSAGE)
        will.MessageExpiryInterval = _WILL_KEPT_S
        client.will_set(self._availability_topic, "offline", qos=1, retain=True, properties=will)
        client.reconnect_delay_set(1, 5)
        client.on_connect = self._on_connect
        client.on_publish = self._on_publish
        self._is_started = False

    def update(self, situation: Situation) -> None:
        """Publish what has changed, or everything after a reconnection. Clear the topics of removed nodes."""
        if not self._is_started:
            self._client.loop_start()
            self._is_started = True
        if not self._client.is_connected():
            return
        tracks_by_node = defaultdict(list)
        for key, track in situation.airspace.tracks.items():
            tracks_by_node[key.node].append(track)
        wanted = {self._availability_topic: "online"}
        unknown = (None, [f"the bridge cannot read the broker: {situation.broker_fault}"])
        for node, record in situation.registry.nodes.items():
            state, causes = unknown if situation.broker_fault else record.state(situation.now_s)
            wanted.update(self._device_messages(node, state, causes, tracks_by_node[node]))
        connection_id = self._connection_id  # read once, as paho's thread changes it
        is_new_connection = connection_id != self._sent_connection_id
        self._sent_connection_id = connection_id
        for topic in wanted | self._sent:
            if is_new_connection or wanted.get(topic) != self._sent.get(topic):
                self._client.publish(topic, wanted.get(topic, ""), qos=1, retain=True)
        self._sent = wanted

    async def close(self) -> None:
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))
        self._client.loop_stop()

    def _device_messages(
        self, node: str, state: NodeState | None, causes: list[str], tracks: list[OpenTrack]
    ) -> Iterator[tuple[str, str]]:
        """Yield the topic and payload of a node's state, and of the discovery config of each of its entities."""
        device = f"drone_edge_{hashlib.sha256(node.encode()).hexdigest()[:16]}"  # a name may not be a valid id
        topic = f"{PREFIX}/drone-edge/{device}/state"
        real_alerts = [track.alert.event.data for track in tracks if not track.alert.event.data.test]
        if real_alerts:
            drone = "ON"
        elif state in ("quiet", "degraded"):
            drone = "OFF"
        else:
            drone = "None"  # unknown: a node that cannot see must not report that there is no drone
        fields = {"camera", "label", "confidence", "azimuth_deg", "elevation_deg", "zones"}
        alerts = [data.model_dump(include=fields) for data in real_alerts[:20]]
        test = "ON" if len(tracks) > len(real_alerts) else "OFF"
        yield topic, json.dumps({"drone": drone, "test": test, "status": state, "causes": causes, "alerts": alerts})
        for name, (component, config) in _ENTITIES.items():
            common = {
                "unique_id": f"{device}_{name}",
                "device": {"identifiers": [device], "name": node, "model": "drone-edge"},
                "availability_topic": self._availability_topic,
                "state_topic": topic,
                "value_template": f"{{{{ value_json.{name} }}}}",
                "json_attributes_topic": topic,
            }
            yield f"{PREFIX}/{component}/{device}/{name}/config", json.dumps(config | common)

    def _on_connect(self, *_: Any) -> None:
        self._connection_id += 1

    def _on_publish(self, _client: Any, _data: Any, _id: int, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure and str(reason) != self._refusal:
            self._refusal = str(reason)
            log.error("the broker refuses messages for Home Assistant (%s); allow writing to %s/#", reason, PREFIX)
