import signal
from dataclasses import replace

import pytest

from drone_edge.core.frame import Timestamp
from drone_edge.delivery import session, subscription
from tests.support.alerts import BUILDER, alert
from tests.support.media import wait_until
from tests.support.packets import PacketFilter, answer_with, hang_up_on
from tests.support.relay import Relay


def sequences(listener):
    return [event["data"]["sequence"] for event in listener.json("alerts")]


def test_a_backlog_survives_a_restart_and_arrives_once_and_in_order(broker, running):
    with running() as (publisher, _):
        assert "Connection refused" in wait_until(publisher.causes)[0]
        for _ in range(1000):
            publisher.send_alert(alert(), BUILDER)
    broker.start("set_tcp_nodelay true")
    listener = broker.listen()
    with running() as (_, outbox):
        wait_until(lambda: not outbox.backlog)
    wait_until(lambda: listener.payloads("availability") == [b"online", b"stopped"])
    assert sequences(listener) == list(range(1, 1002))
    assert listener.json("alerts")[-1]["type"] == "drone-edge.alert.end"  # of the track that was left open
    alerts = [message for message in listener.messages if message.topic.endswith("/alerts")]
    assert {(m.qos, m.retain, m.properties.ContentType) for m in alerts} == {(1, False, "application/cloudevents+json")}


def test_an_alert_waits_for_a_subscriber_and_its_snapshot_for_the_alert(broker, running):
    broker.start()
    with running() as (publisher, outbox):
        publisher.send_snapshot("t-1", b"jpeg")
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: "nobody subscribes" in str(publisher.causes()))
        listener = broker.listen()
        wait_until(lambda: listener.payloads("snapshots") and not outbox.backlog)
        topics = [message.topic.split("/", 3)[3] for message in listener.messages if not message.retain]
        assert [topic for topic in topics if topic != "requests"] == ["alerts", "snapshots/t-1"]
        assert not publisher.causes()


def test_a_broker_that_consumes_by_rule_needs_no_subscriber(broker, running):
    broker.start()
    with running(require_subscriber=False) as (publisher, outbox):
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: outbox.sequence and not outbox.backlog)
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
    assert sequences(listener).index(201) <= session.WINDOW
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
        wait_until(lambda: publisher.health_fields()["connected"])
        client = publisher._session._connection._client
        client.on_publish = lambda *_: 1 / 0
        publisher.retain("health", "{}")
        wait_until(lambda: (link := publisher._session._connection) and link._client is not client)
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: sequences(listener) and not outbox.backlog)


def test_connections_that_drop_do_not_make_an_alert_too_large(broker, running):
    broker.start()
    listener = broker.listen()
    with PacketFilter(broker.port, hang_up_on(b"/alerts", times=3)) as proxy, running(proxy.url) as (publisher, _):
        for kind in ("new", "end"):
            publisher.send_alert(alert(kind), BUILDER)
        wait_until(lambda: len(sequences(listener)) == 2, 20)
        assert (sequences(listener), publisher.causes()) == ([1, 2], [])


def test_a_snapshot_that_always_ends_the_connection_is_given_up(broker, running):
    broker.start()
    listener = broker.listen()
    with PacketFilter(broker.port, hang_up_on(b"/snapshots/big")) as proxy, running(proxy.url) as (publisher, _):
        for track_id in ("big", "small"):
            publisher.send_snapshot(track_id, b"jpeg")
        wait_until(lambda: listener.payloads("snapshots"))
        assert publisher.refused_snapshots == 1


def test_a_broker_that_always_says_no_subscribers_gets_each_alert_with_few_repeats(broker, running):
    broker.start()
    listener = broker.listen()
    with PacketFilter(broker.port, to_client=answer_with(0x10)) as proxy, running(proxy.url) as (publisher, outbox):
        for _ in range(100):
            publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: len(set(sequences(listener))) == 100 and not outbox.backlog)
        assert len(sequences(listener)) <= 100 + 2 * session.WINDOW


def test_a_broker_that_hangs_up_on_a_subscription_still_gets_the_alerts(broker, running):
    broker.start()
    listener = broker.listen()
    with PacketFilter(broker.port, hang_up_on(b"/requests")) as proxy, running(proxy.url) as (publisher, outbox):
        wait_until(lambda: proxy.connections > 3 and publisher.health_fields()["connected"])
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: sequences(listener) and not outbox.backlog)


@pytest.mark.parametrize(
    ("setting", "limit"),
    [("retain_available false", "no retained"), ("max_qos 0", "only QoS 0"), ("max_inflight_messages 1", "")],
)
def test_what_a_broker_offers_is_used_and_what_it_lacks_is_named(broker, running, caplog, setting, limit):
    broker.start(setting)
    listener = broker.listen()
    with running() as (publisher, outbox):
        for _ in range(30):
            publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: len(sequences(listener)) == 30 and not outbox.backlog)
        assert (listener.payloads("availability"), publisher.causes()) == ([b"online"], [])
    assert limit in caplog.text
    assert "no connection" not in caplog.text


def test_the_client_id_can_be_set(broker, running, tmp_path):
    (tmp_path / "acl").write_text("topic read #\npattern write drone-edge/+/%c/#\n")
    broker.start(f"acl_file {tmp_path}/acl")
    listener = broker.listen()
    with running(broker_client_id="north-3") as (publisher, _):
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: sequences(listener))


def test_two_boxes_of_one_name_both_say_so_and_the_survivor_is_online(broker, running, tmp_path, monkeypatch):
    monkeypatch.setattr(subscription, "HELLO_S", 0.3)
    broker.start()
    listener = broker.listen()
    with running() as (first, _):
        with running(state_dir=tmp_path / "clone") as (second, _):
            wait_until(lambda: all("another box is also named" in str(each.causes()) for each in (first, second)))
            for publisher in (first, second):
                publisher.send_alert(alert(), BUILDER)
            wait_until(lambda: len({event["id"] for event in listener.json("alerts")}) == 2)
        wait_until(lambda: not first.causes())
        assert b"stopped" in listener.payloads("availability")
        assert listener.payloads("availability")[-1] == b"online"
