from drone_edge.broker import Broker
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, CloseUp
from tests.support.media import BALL


def test_a_consumer_gets_fresh_close_ups_of_an_open_alert(node, broker):
    alerted, close_ups = set(), []
    with Consumer(Broker.parse(broker.url), everything=True) as consumer:
        consumer.require_subscription()
        running = node(BALL, site="yard", node="pole")
        for message in consumer.messages():
            if isinstance(message, Alert):
                alerted.add(message.event.data.track_id)
            elif isinstance(message, CloseUp):
                assert (message.node, message.track_id in alerted) == ("yard/pole", True)
                close_ups.append(message.jpeg)
                if len(set(close_ups)) == 2:
                    break
    assert {message.qos for message in running.listener.messages if "/close-ups/" in message.topic} == {0}
