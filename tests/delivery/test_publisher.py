import signal
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from drone_edge.core.frame import Timestamp
from drone_edge.delivery import inbox, session
from drone_edge.delivery import publisher as publisher_module
from drone_edge.delivery.outbox import Outbox
from tests.support.alerts import BUILDER, add, alert
from tests.support.media import wait_until
from tests.support.relay import Relay


def sequences(listener):
    return [event["data"]["sequence"] for event in listener.json("alerts")]


def test_a_backlog_survives_a_restart_and_arrives_once_and_in_order(broker, running):
    with running() as (publisher, _):
        assert "Connection refused" in wait_until(publisher.causes)[0]
        for _ in range(1000):
            publisher.send_alert(alert(), BUILDER)
    broker.start()
    listener = broker.listen()
    with running() as (_, outbox):
        wait_until(lambda: not outbox.backlog)
    wait_until(lambda: listener.payloads("availability") == [b"online", b"stopped"])
    assert sequences(listener) == list(range(1, 1002))
    assert listener.json("alerts")[-1]["type"] == "drone-edge.alert.end"  # of the track that was left open
    assert {(message.qos, message.retain) for message in listener.messages} == {(1, False)}


def test_an_alert_waits_for_a_subscriber_and_its_snapshot_for_the_alert(broker, running):
    broker.start()
    with running() as (publisher, outbox):
        publisher.send_snapshot("t-1", b"jpeg")
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: "nobody subscribes" in str(publisher.causes()))
        listener = broker.listen()
        wait_until(lambda: listener.payloads("snapshots") and not outbox.backlog)
        assert [message.topic.split("/", 3)[3] for message in listener.messages[1:]] == ["alerts", "snapshots/t-1"]
        assert not publisher.causes()


def test_a_broker_that_consumes_by_rule_needs_no_subscriber(broker, running):
    broker.start()
    with running() as (publisher, _):
        publisher.send_alert(alert(), BUILDER)
    with running(require_subscriber=False) as (publisher, outbox):
        wait_until(lambda: not outbox.backlog)
        assert not publisher.causes()


def test_an_alert_that_the_acl_denies_stays_queued(broker, running, tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    broker.start(f"acl_file {tmp_path}/acl")
    broker.listen()
    with running() as (publisher, outbox):
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: "Not authorized" in str(publisher.causes()))
        assert outbox.backlog == 1


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_a_snapshot_over_the_size_limit_blocks_nothing(broker, running, limit):
    broker.start(f"{limit} 2000")
    listener = broker.listen()
    with running() as (publisher, outbox):
        publisher.send_snapshot("big", bytes(5000))
        publisher.send_snapshot("small", b"jpeg")
        wait_until(lambda: listener.payloads("snapshots") == [b"jpeg"] and not outbox.backlog)


def test_a_frozen_broker_is_noticed_and_nothing_is_lost(broker, running, monkeypatch):
    monkeypatch.setattr(session, "ANSWER_S", 1)
    process, listener = broker.start(), broker.listen()
    with running() as (publisher, outbox):
        wait_until(lambda: listener.payloads("availability"))
        process.send_signal(signal.SIGSTOP)
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: "does not answer" in str(publisher.causes()))
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: sequences(listener) and not outbox.backlog)
        assert len({event["id"] for event in listener.json("alerts")}) == 1
        wait_until(lambda: listener.payloads("availability")[-1] == b"online")


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_an_alert_over_the_size_limit_is_kept_and_blocks_nothing(broker, running, limit):
    broker.start(f"{limit} 2000")
    listener = broker.listen()
    with running() as (publisher, outbox):
        for zones in [("runway" * 500,)] + [()] * 20:
            publisher.send_alert(replace(alert(), zones=zones), BUILDER)
        wait_until(lambda: set(sequences(listener)) == set(range(2, 22)) and outbox.backlog == 1)
        assert "over the size limit" in str(publisher.causes())


def test_a_live_alert_overtakes_a_backlog_which_is_marked_late_and_takes_the_nodes_new_name(broker, running):
    now = Timestamp.now()
    with running() as (publisher, _):
        for number in range(200):
            old = replace(alert("end", f"old-{number}"), captured=now.plus(-90))
            publisher.send_alert(old, replace(BUILDER, topic="drone-edge/airport/former"))
    broker.start()
    with running() as (publisher, outbox):
        wait_until(lambda: "nobody subscribes" in str(publisher.causes()))
        publisher.send_alert(
            replace(alert(), captured=Timestamp.now().plus(60)), BUILDER
        )  # timely, however slow the test
        wait_until(lambda: outbox.backlog == 201)
        listener = broker.listen()
        wait_until(lambda: len(sequences(listener)) == 201)
    assert sequences(listener).index(201) <= publisher_module.WINDOW
    assert {event["source"] for event in listener.json("alerts")} == {BUILDER.topic}
    for data in (event["data"] for event in listener.json("alerts")):
        assert (not data["late"] and data["delay_s"] is None) if data["sequence"] == 201 else data["late"]
        assert data["sequence"] == 201 or 90 <= data["delay_s"] < 150


def test_a_partition_loses_nothing_and_leaves_the_node_online(broker, running, monkeypatch):
    monkeypatch.setattr(session, "ANSWER_S", 1)
    broker.start()
    listener = broker.listen()
    with Relay(broker.port) as relay, running(f"mqtt://127.0.0.1:{relay.port}") as (publisher, outbox):
        wait_until(lambda: listener.payloads("availability"))
        relay.partition()
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: "does not answer" in str(publisher.causes()))
        relay.heal()
        wait_until(lambda: sequences(listener) and not outbox.backlog)
        relay.drop_dead()  # only now does the broker see the old connection end
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: 2 in sequences(listener))
        assert listener.payloads("availability")[-1] == b"online"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_new_client_takes_over_from_one_whose_thread_has_died(broker, running, monkeypatch):
    monkeypatch.setattr(session, "ANSWER_S", 1)
    broker.start()
    listener = broker.listen()
    with running() as (publisher, outbox):
        wait_until(lambda: publisher.is_connected)
        client = publisher._session._connection._client
        client.on_publish = lambda *_: 1 / 0
        publisher.retain("health", "{}")
        wait_until(lambda: (link := publisher._session._connection) and link._client is not client)
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: sequences(listener) and not outbox.backlog)


def test_clones_of_one_image_do_not_oust_each_other(broker, running, tmp_path):
    broker.start()
    listener = broker.listen()
    with running() as (first, _), running(state_dir=tmp_path / "clone") as (second, _):
        wait_until(lambda: first.is_connected and second.is_connected)
        for publisher in (first, second):
            publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: len({event["id"] for event in listener.json("alerts")}) == 2)
        assert listener.payloads("availability") == [b"online"] * 2


def test_a_slow_disk_holds_up_neither_the_caller_nor_health(broker, running, monkeypatch):
    broker.start()
    listener, disk, stored = broker.listen(), threading.Event(), []
    monkeypatch.setattr(publisher_module, "STUCK_S", 0.3)
    with running(on_stored=stored.append) as (publisher, _):
        wait_until(lambda: publisher.is_connected)
        monkeypatch.setattr(Outbox, "sync", lambda _: disk.wait(60))
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: sequences(listener) and "slow disk" in str(publisher.causes()))
        publisher.send_alert(alert(), BUILDER)
        publisher.retain("health", "{}")
        wait_until(lambda: listener.payloads("health"))
        assert not stored
        disk.set()
        wait_until(lambda: sequences(listener) == [1, 2] and len(stored) == 2)


def test_while_the_disk_hangs_memory_is_bounded_and_updates_are_dropped_first(broker, running, monkeypatch):
    for name, limit in {"MAX_FOR_OTHER": 5, "MAX_FOR_UPDATE": 10, "MAX_FOR_NEW_OR_END": 20}.items():
        monkeypatch.setattr(inbox, name, limit)
    hung, disk, stored = threading.Event(), threading.Event(), []
    with running(on_stored=stored.append) as (publisher, _):
        monkeypatch.setattr(Outbox, "sync", lambda _: hung.set() or disk.wait(60))
        publisher.send_alert(alert(), BUILDER)
        assert hung.wait(60)
        for kind in ["update"] * 30 + ["end"] * 5:
            publisher.send_alert(alert(kind), BUILDER)
        publisher.send_snapshot("t-1", b"jpeg")
        disk.set()
    assert (publisher.raised["end"], publisher.dropped_snapshots) == (5, 1)
    assert publisher.dropped_alerts == 36 - len(stored) >= 20


def test_a_damaged_row_is_sent_as_it_is_and_blocks_nothing(broker, running, tmp_path):
    with closing(Outbox(tmp_path / "outbox.sqlite")) as outbox, outbox._db:
        add(outbox, "end")
        add(outbox, "end")
        outbox._db.execute("UPDATE messages SET payload = 7 WHERE id = 1")
    broker.start()
    listener = broker.listen()
    with running():
        wait_until(lambda: len(listener.payloads("alerts")) == 2)
    assert [event if event == 7 else event["data"]["sequence"] for event in listener.json("alerts")] == [7, 2]
