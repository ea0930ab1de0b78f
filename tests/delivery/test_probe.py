import pytest

from drone_edge.broker import Broker
from drone_edge.core.errors import DroneEdgeError
from drone_edge.delivery.probe import send_test_alert
from tests.support.alerts import BUILDER
from tests.support.media import wait_until


def test_a_test_alert_is_marked_and_touches_no_other_topic(broker):
    address = Broker.parse(broker.url)
    with pytest.raises(DroneEdgeError, match="Connection refused"):
        send_test_alert(address, BUILDER, "cam0")
    broker.start()
    with pytest.raises(DroneEdgeError, match="nobody subscribes"):
        send_test_alert(address, BUILDER, "cam0")
    listener = broker.listen()
    sent = send_test_alert(address, BUILDER, "cam0")
    wait_until(lambda: len(listener.messages) == 2)
    assert [(event["id"], event["data"]["test"]) for event in listener.json("alerts")] == [(e.id, True) for e in sent]
