"""A real publisher and a real consumer, with a broker between them that loses alerts."""

import json
import signal
import subprocess
import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest

from drone_edge.centre import receipts, sequences
from drone_edge.centre import session as session_module
from drone_edge.delivery import connection, responder, storage
from tests.support.alerts import BUILDER, alert
from tests.support.delivery import consuming, receipt
from tests.support.media import wait_until
from tests.support.packets import PacketFilter, answer_with

JPEG = b"\xff\xd8\xff" + bytes(range(256)) * 200


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(sequences, "ASK_DELAY_S", 0.2)
    monkeypatch.setattr(session_module, "SNAPSHOT_DELAY_S", 0.2)
    monkeypatch.setattr(receipts, "RECEIPT_INTERVAL_S", 0.1)
    monkeypatch.setattr(receipts, "REPLY_WAIT_S", 1)


@pytest.fixture
def node(running):
    return lambda *url, **options: running(*url, health_s=0.1, **options)


def raise_alerts(publisher, numbers):
    """Raise a `new` with a snapshot for each number, and wait until the broker has accepted them."""
    for number in numbers:
        publisher.send_alert(alert("new", f"t-{number}"), BUILDER)
        publisher.send_snapshot(f"t-{number}", JPEG)
    wait_until(lambda: publisher.outbox.snapshot(f"t-{numbers[-1]}") and not publisher.outbox.backlog)


def await_all(got, numbers):
    wait_until(lambda: len(got.sequences) >= len(numbers) and len(got.snapshots) >= len(numbers))
    assert (sorted(got.sequences), got.gaps) == (list(numbers), [])
    assert got.snapshots == {f"t-{number}": JPEG for number in numbers}


def test_what_a_killed_broker_held_for_an_absent_centre_arrives(broker, node, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CACHE_BYTES", 60_000)
    process = broker.start()
    with node() as (publisher, outbox):
        with consuming(broker.url, tmp_path / "session", name="siren"):
            raise_alerts(publisher, [1])
            wait_until(lambda: not outbox.unconfirmed)
        raise_alerts(publisher, range(2, 7))
        assert publisher.health_fields()["unconfirmed"] == 5
        process.kill()
        process.wait()
        broker.start()
        stray = broker.listen()
        with consuming(broker.url, tmp_path / "session", name="siren") as got:
            wait_until(lambda: not outbox.unconfirmed)
            wait_until(lambda: got.snapshots.keys() >= {f"t-{number}" for number in range(2, 7)})
            assert (got.sequences, got.gaps) == ([2, 3, 4, 5, 6], [])
        assert publisher.health_fields()["confirmed_by"].startswith("siren on ")
        assert not stray.payloads("alerts"), "a plain subscriber hears no alert again"


def test_a_new_session_gets_what_is_unconfirmed_and_what_comes_after_its_start(broker, node, tmp_path):
    broker.start()
    broker.listen()
    with node() as (publisher, outbox):
        raise_alerts(publisher, range(1, 4))
        with consuming(broker.url, tmp_path / "first") as first:
            await_all(first, range(1, 4))
            wait_until(lambda: not outbox.unconfirmed)
            threading.Event().wait(0.5)  # a session's age is known only to within the time of a request
            with consuming(broker.url, tmp_path / "second", site="elsewhere"):
                pass
            raise_alerts(publisher, range(4, 6))
            wait_until(lambda: not outbox.unconfirmed)
        with consuming(broker.url, tmp_path / "second") as second:
            await_all(second, range(4, 6))


def test_what_an_acl_hid_arrives_and_the_node_is_degraded_meanwhile(broker, node, tmp_path, monkeypatch):
    monkeypatch.setattr(responder, "SILENT_S", 1)
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\nuser centre\ntopic readwrite #\n")
    process = broker.start(f"acl_file {acl}")

    def allow(rule):
        acl.write_text(f"topic readwrite #\nuser centre\ntopic {rule} #\n")
        process.send_signal(signal.SIGHUP)

    with node() as (publisher, outbox), consuming(broker.url.replace("//", "//centre@"), tmp_path / "session") as got:
        wait_until(lambda: outbox.centre)
        allow("write")
        wait_until(lambda: "the centre has stopped confirming" in str(publisher.causes()))
        raise_alerts(publisher, range(1, 4))
        assert not got.sequences
        allow("readwrite")
        await_all(got, range(1, 4))
        wait_until(lambda: not publisher.causes())


def test_a_node_expects_its_centre_after_a_restart_unless_told_not_to(broker, node, tmp_path, monkeypatch):
    monkeypatch.setattr(responder, "SILENT_S", 0.3)
    broker.start()
    with node() as (_, outbox), consuming(broker.url, tmp_path / "session"):
        wait_until(lambda: outbox.centre)
    with node() as (publisher, _):
        wait_until(lambda: "the centre has stopped confirming" in str(publisher.causes()))
    with node(require_centre=False) as (publisher, outbox):
        wait_until(lambda: not outbox.centre)
    with node() as (publisher, outbox):
        assert not outbox.centre


def test_a_gap_is_what_the_node_no_longer_has(broker, node, tmp_path):
    large = replace(alert("end"), zones=tuple(f"zone-{number:055}" for number in range(64)))  # 5 kB
    broker.start("set_tcp_nodelay true")
    broker.listen()
    with node(outbox_mb=1) as (publisher, outbox):
        with consuming(broker.url, tmp_path / "session"):
            raise_alerts(publisher, [1])
            wait_until(lambda: not outbox.unconfirmed)
        with consuming(broker.url, tmp_path / "session", site="elsewhere"):
            pass
        for _ in range(300):
            publisher.send_alert(large, BUILDER)
        wait_until(lambda: outbox.sequence == 301 and not outbox.backlog)
        first_held = outbox.held_ranges()[-1].first
        with consuming(broker.url, tmp_path / "session") as got:
            wait_until(lambda: not outbox.unconfirmed)
    assert (got.gaps, sorted(got.sequences)) == ([(2, first_held - 1)], list(range(first_held, 302)))
    assert outbox.discarded == first_held - 2 > 0


def test_a_broker_that_never_says_no_subscribers_loses_nothing(broker, node, tmp_path):
    broker.start()
    with PacketFilter(broker.port, to_client=answer_with(0)) as proxy, node(proxy.url) as (publisher, _):
        raise_alerts(publisher, range(1, 4))
        with consuming(broker.url, tmp_path / "session") as got:
            await_all(got, range(1, 4))


def test_a_snapshot_over_an_unstated_limit_is_not_resent_for_ever(broker, node, tmp_path):
    broker.start("message_size_limit 20000")
    listener = broker.listen()
    with node() as (publisher, _), consuming(broker.url, tmp_path / "session"):
        raise_alerts(publisher, [1])
        wait_until(lambda: {"t-1": None} in [reply["snapshots"] for reply in listener.json("replies")])


def test_a_site_whose_nodes_read_nothing_works_as_before(broker, node, tmp_path):
    (tmp_path / "acl").write_text("topic write #\nuser centre\ntopic read #\n")
    broker.start(f"acl_file {tmp_path}/acl")
    with node() as (publisher, outbox), consuming(broker.url.replace("//", "//centre@"), tmp_path / "session") as got:
        raise_alerts(publisher, range(1, 4))
        await_all(got, range(1, 4))
        assert (publisher.causes(), got.consumer.fault, outbox.unconfirmed) == ([], None, 3)


def test_a_node_without_retained_messages_is_asked_for_its_info(broker, node, tmp_path):
    broker.start("retain_available false")
    with node() as (publisher, _):
        publisher.retain("info", json.dumps({"versions": {}, "model": "", "labels": [], "cameras": {}}))
        wait_until(lambda: publisher.health_fields()["connected"] and publisher._session.is_all_answered)
        listener = broker.listen()
        with consuming(broker.url, tmp_path / "session"):
            wait_until(lambda: listener.payloads("info"))


@pytest.mark.parametrize("session", ["../alerts", "#", "a/b", "", "\0"])
def test_a_request_is_answered_only_under_the_nodes_own_topics(broker, node, session):
    broker.start()
    listener = broker.listen()
    with node():
        wait_until(lambda: listener.payloads("requests"))
        for name in (session, "good"):
            listener.publish(f"{BUILDER.topic}/requests", receipt(session=name, request={}))
        wait_until(lambda: listener.payloads("replies"))
    assert [m.topic for m in listener.messages if "replies" in m.topic] == [f"{BUILDER.topic}/replies/good"]


@pytest.mark.parametrize("line", ["junk", receipt(request={})])
def test_a_flood_of_requests_is_cut_off_and_holds_up_no_alert(broker, node, monkeypatch, line):
    broker.start()
    listener = broker.listen("drone-edge/+/+/alerts")
    with node() as (publisher, _), ExitStack() as stack:
        wait_until(lambda: publisher._subscription.has_echo)
        read, real = [], publisher._subscription._read
        monkeypatch.setattr(publisher._subscription, "_read", lambda event: read.append(1) or real(event))
        flood = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", f"{BUILDER.topic}/requests"]
        flooder = stack.enter_context(subprocess.Popen([*flood, "-m", line, "--repeat", "1000000"]))
        stack.callback(flooder.kill)
        wait_until(lambda: "flooded" in str(publisher.causes()))
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: listener.messages)
        assert len(read) <= 2 * connection.FLOOD_MESSAGES
