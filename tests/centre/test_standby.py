import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from drone_edge.broker import Broker
from drone_edge.centre.console.standby import StandbyNotifier
from drone_edge.centre.notifications import read_targets
from tests.support.centre import alert, event
from tests.support.media import wait_until
from tests.support.receivers import Webhook


def test_each_track_is_notified_once_whether_it_was_held_or_came_later(broker):
    def poll():
        node.publish(*event(3, "update", label="uav", track_id="later"))
        standby.poll([alert(1, track_id="held"), alert(2, "end", track_id="held")])
        return len(webhook.messages) > 1

    broker.start()
    node = broker.listen("none")
    stop = threading.Event()
    with (
        Webhook() as webhook,
        closing(StandbyNotifier(Broker.parse(broker.url), None, read_targets([webhook.url], []))) as standby,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(standby.run, stop)
        try:
            wait_until(poll)
        finally:
            stop.set()
    assert [message["title"] for message in webhook.messages] == ["Alarm: drone at airport", "Alarm: uav at airport"]
