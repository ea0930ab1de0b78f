import json
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack, closing
from getpass import getuser
from pathlib import Path
from types import SimpleNamespace

import pytest

from drone_edge.broker import Broker
from drone_edge.centre import read_check, sequences, subscriber, track_stream
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, CloseUp, Gap, Unreadable
from drone_edge.contract import Reply, SequenceRange
from drone_edge.core.errors import InputError
from drone_edge.demo.mosquitto import free_port, mosquitto
from tests.support.centre import NODE, event, health
from tests.support.command import COMMAND, drone_edge, started
from tests.support.media import wait_until
from tests.support.mqtt import documented_bridge
from tests.support.packets import PacketFilter, hang_up_on


def subscribed(url, **options):
    consumer = Consumer(Broker.parse(url), **options)
    consumer.require_subscription(60)
    return consumer


def receive(count, *consumers):
    received = []

    def is_complete():
        for consumer in consumers:
            with consumer.batch(0) as messages:
                received.extend(messages)
        return len(received) >= count

    wait_until(is_complete, 60)
    return received


def numbers(alerts):
    return [alert.event.data.sequence for alert in alerts]


def test_resends_reordering_and_rubbish(broker, monkeypatch):
    broker.start()
    node, topic = broker.listen("none"), event()[0]
    with subscribed(broker.url) as consumer:
        for message in (event(1), (topic, b"\xff"), event(3), event(1), (topic, b" " * 500_000), event(2), event(7)):
            node.publish(*message)
        received = receive(6, consumer)
        monkeypatch.setattr(sequences, "GAP_DELAY_S", 0)
        received += receive(1, consumer)
    assert list(map(type, received)) == [Alert, Unreadable, Alert, Unreadable, Alert, Alert, Gap]
    assert (numbers(received[i] for i in (0, 2, 4, 5)), received[-1]) == ([1, 3, 2, 7], Gap(NODE, "e", 4, 6))


def test_alerts_go_ahead_of_close_ups_whose_oldest_are_dropped_and_reported(broker, monkeypatch, caplog):
    monkeypatch.setattr(track_stream, "MAX_WAITING", 3)
    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url, everything=True) as consumer:
        assert consumer.tracks_fault is None
        for name in "abcd":
            node.publish(f"drone-edge/{NODE}/close-ups/{name}", b"\xff\xd8\xff")
        wait_until(lambda: consumer.tracks_fault)
        node.publish(*event(1))
        wait_until(lambda: any(consumer._subscriber.inbox.queue))
        with consumer.batch(limit=2) as (first, second):
            assert (numbers([first]), second.track_id) == ([1], "b")
        with consumer.batch(with_tracks=False) as messages:
            assert messages == []
        assert [close_up.track_id for close_up in consumer.take_tracks(9)] == ["c", "d"]
    assert caplog.text.count("some are dropped") == 1


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_a_close_up_ends_the_wait_for_a_batch(broker, in_subprocess):
    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url, everything=True, tracks_in_subprocess=in_subprocess) as consumer:
        threading.Timer(0.1, node.publish, (f"drone-edge/{NODE}/close-ups/a", b"\xff\xd8\xff")).start()
        with consumer.batch(timeout_s=600) as messages:
            assert list(map(type, messages)) == [CloseUp]


def test_a_reader_of_tracks_that_falls_behind_knows_it(broker):
    broker.start()
    node = broker.listen("none")
    may_go_on = threading.Event()
    with closing(track_stream.TrackStream(Broker.parse(broker.url), "drone-edge/+/+", may_go_on.wait)) as stream:
        try:
            assert stream.answered.wait(30)
            for name in "ab":
                node.publish(f"drone-edge/{NODE}/close-ups/{name}", b"\xff\xd8\xff")
                wait_until(lambda: not stream.is_empty)
            wait_until(lambda: stream.has_unread_data)
        finally:
            may_go_on.set()
        wait_until(lambda: not stream.has_unread_data)


def test_the_process_that_reads_the_tracks_is_started_again_and_ends_with_the_consumer(broker):
    def readers():
        children = "".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()
        return [int(pid) for pid in children if b"track_process" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url, everything=True, tracks_in_subprocess=True) as consumer:
        (reader,) = readers()
        os.kill(reader, signal.SIGKILL)
        assert "the process that reads them has ended" in wait_until(lambda: consumer.tracks_fault)
        wait_until(lambda: not consumer.tracks_fault)
        node.publish(f"drone-edge/{NODE}/close-ups/a", b"\xff\xd8\xff")
        assert list(map(type, receive(1, consumer))) == [CloseUp]
        (reader,) = readers()
    wait_until(lambda: not Path(f"/proc/{reader}").exists())


def test_a_live_alert_goes_ahead_of_those_that_are_sent_again(broker, tmp_path):
    broker.start()
    node = broker.listen("none")
    reply = Reply(alerts=[event(number)[1] for number in range(1, 121)])
    with subscribed(broker.url, session=tmp_path / "session") as consumer:
        node.publish(f"drone-edge/{NODE}/replies/{consumer._session.client_id}", reply.model_dump_json())
        node.publish(*event(121))
        wait_until(lambda: consumer._subscriber.inbox.qsize() == 2)
        with consumer.batch() as first:
            assert consumer.has_backlog
        assert numbers(first + receive(121 - len(first), consumer)) == [121, *range(1, 121)]
        assert consumer._session.sequences.stored(NODE, "e", 9) == [SequenceRange(epoch="e", first=1, last=121)]


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_a_broker_that_hangs_up_on_the_tracks_is_named_and_alerts_still_come(broker, in_subprocess):
    broker.start()
    with (
        PacketFilter(broker.port, hang_up_on(b"/tracks")) as proxy,
        subscribed(proxy.url, everything=True, tracks_in_subprocess=in_subprocess) as consumer,
    ):
        broker.listen("none").publish(*event(1))
        assert numbers(receive(1, consumer)) == [1]
        assert consumer.tracks_fault == "tracks and close-ups cannot be received: disconnected"


def test_huge_messages_do_not_use_up_the_window(broker, monkeypatch):
    monkeypatch.setattr(subscriber, "WINDOW", 3)
    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url) as consumer:
        for message in [(event()[0], b" " * 2_000_000)] * 5 + [event(1)]:
            node.publish(*message)
        assert numbers(receive(6, consumer)[5:]) == [1]


def test_a_session_loses_and_repeats_nothing_across_restarts(broker, tmp_path):
    broker.start()
    node, session = broker.listen("none"), tmp_path / "session"
    with subscribed(broker.url, session=session) as consumer:
        node.publish(*event(1))
        assert numbers(receive(1, consumer)) == [1]
        node.publish(*event(2))
        for _ in range(2):
            with pytest.raises(OSError, match="full"), consumer.batch(60) as messages:
                assert numbers(messages) == [2]
                raise OSError("the disk is full")
    for sequence in (1, 3):
        node.publish(*event(sequence))
    with subscribed(broker.url, session=session) as consumer:
        assert numbers(receive(2, consumer)) == [2, 3]
    with subscribed(broker.url, session=session, site="harbour") as consumer:
        for message in (event(4), event(5, node="harbour/a")):
            node.publish(*message)
        assert numbers(receive(1, consumer)) == [5]


def test_it_outlives_the_broker(broker):
    process = broker.start()
    with subscribed(broker.url) as consumer:
        process.kill()
        process.wait()
        wait_until(lambda: consumer.fault)
        broker.start()
        wait_until(lambda: not consumer.fault)
        broker.listen("none").publish(*event(1))
        assert numbers(receive(1, consumer)) == [1]


def test_a_group_shares_the_alerts_and_sees_no_gap(broker):
    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url, group="g") as first, subscribed(broker.url, group="g") as second:
        for sequence in range(20):
            node.publish(*event(sequence))
        shares = [numbers(receive(10, consumer)) for consumer in (first, second)]
        assert sorted(shares[0] + shares[1]) == list(range(20))
        assert first._session.sequences.new_gaps(sys.maxsize) == []


def test_the_manuals_bridge_holds_alerts_while_the_central_broker_is_down(broker, tmp_path):
    central_port, folder = free_port(), tmp_path / "central"
    folder.mkdir()
    url, keeping = f"mqtt://127.0.0.1:{central_port}", f"persistence true\npersistence_location {folder}/"
    with ExitStack() as stack:

        def start_central():
            return stack.enter_context(mosquitto(folder, central_port, f"user {getuser()}\n{keeping}"))

        central = start_central()
        consumer = stack.enter_context(subscribed(url, session=tmp_path / "session"))
        broker.start(documented_bridge(central_port))
        node = broker.listen("none")
        node.publish(*event(1))
        assert numbers(receive(1, consumer)) == [1]
        central.terminate()
        central.wait()
        for sequence in range(2, 50):
            node.publish(*event(sequence))
        start_central()
        assert numbers(receive(48, consumer)) == list(range(2, 50))


@pytest.mark.parametrize("option", ["site", "node", "group"])
def test_a_name_cannot_widen_the_subscription(broker, option):
    with pytest.raises(InputError, match=option):
        Consumer(Broker.parse(broker.url), **{option: "#"})


def test_watch_prints_each_alert_once_without_the_extra(broker, tmp_path, monkeypatch):
    for module in ("aiohttp", "pytak"):
        (tmp_path / f"{module}.py").write_text("raise ModuleNotFoundError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    broker.start()
    node = broker.listen("none")
    first = event(1, azimuth_deg=359.99, elevation_deg=7.26, zones=["runway", "gate\x1b"])
    second = event(2, test=True, time_s=1e9, more=[1])
    watch = COMMAND, "watch", "--broker", broker.url
    with started(*watch) as lines, started(*watch, "--json", "--site", "airport") as objects:
        assert all("watching" in process.stderr.readline() for process in (lines, objects))
        for message in (first, (first[0], b"\xff{"), first, second):
            node.publish(*message)
        assert [json.loads(objects.stdout.readline()) for _ in range(2)] == [json.loads(m[1]) for m in (first, second)]
        assert lines.stdout.readline().endswith(
            "NEW     drone 93%  airport/north-3/cam0 at (820, 208)  track t-1"
            "  bearing 0.0 deg, elevation 7.3 deg  in runway, gate\n"
        )
        assert lines.stdout.readline().endswith("track t-2  (test)  (late)\n")
        assert "skipped a message" in lines.stderr.readline()
        lines.send_signal(signal.SIGINT)
        assert lines.wait(30) == 0


def test_watch_names_a_broker_that_is_not_there(broker):
    result = drone_edge("watch", "--broker", broker.url)
    assert (result.returncode, "Connection refused" in result.stderr) == (1, True)


def start_with_acl(broker, tmp_path, rules):
    (tmp_path / "acl").write_text(f"topic readwrite #\nuser centre\n{rules}\n")
    return broker.start(f"acl_file {tmp_path}/acl"), broker.url.replace("//", "//centre@")


def test_watch_says_that_it_cannot_read_and_does_not_end_well(broker, tmp_path):
    _, url = start_with_acl(broker, tmp_path, "topic write #")
    with started(COMMAND, "watch", "--broker", url) as watch:
        assert "it cannot read" in watch.stderr.readline()
        watch.terminate()
        assert (watch.wait(30), "watching" in watch.stderr.read()) == (1, False)


def test_an_acl_that_begins_to_hide_messages_is_noticed_and_so_is_its_end(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(read_check, "IDLE_S", 0.2)
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.5)
    process, url = start_with_acl(broker, tmp_path, "topic readwrite #")
    with subscribed(url) as consumer:
        for rule, fault in [("topic write #", "it cannot read"), ("topic readwrite #", "None")]:
            (tmp_path / "acl").write_text(f"user centre\n{rule}\n")
            process.send_signal(signal.SIGHUP)
            wait_until(lambda fault=fault: receive(0, consumer) == [] and fault in str(consumer.fault))


def test_an_acl_that_hides_only_alerts_is_noticed(broker, tmp_path):
    _, url = start_with_acl(broker, tmp_path, "topic readwrite #\ntopic deny drone-edge/+/+/alerts")
    node = broker.listen("none")
    with subscribed(url) as consumer:
        for message in (health(delivered=0), health(delivered=0), event(1), health(delivered=1)):
            node.publish(*message)
        receive(3, consumer)
        assert "the broker has lost them, or its ACL hides them" in consumer.fault


def test_a_report_that_a_node_repeats_as_it_reconnects_shows_no_hidden_alert(broker):
    broker.start()
    node = broker.listen("none")
    before_the_alert = health(delivered=0)
    node.publish(*event(1))
    with subscribed(broker.url) as consumer:
        for message in (before_the_alert, health(delivered=1)):
            node.publish(*message)
        receive(2, consumer)
        assert consumer.fault is None


def test_alerts_that_have_waited_to_be_read_are_not_taken_for_hidden(broker, monkeypatch):
    broker.start()
    node = broker.listen("none")
    with subscribed(broker.url) as consumer:
        for message in (health(delivered=0), health(delivered=0), event(1), health(delivered=1)):
            node.publish(*message)
        wait_until(lambda: consumer._subscriber.inbox.qsize() == 4)
        later = SimpleNamespace(time=lambda: time.time() + 60, monotonic=lambda: time.monotonic() + 60)
        for module in ("consumer", "read_check"):
            monkeypatch.setattr(f"drone_edge.centre.{module}.time", later)
        receive(4, consumer)
        assert consumer.fault is None


def test_a_consumer_that_may_only_read_has_its_proof_from_a_node(broker, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.3)
    _, url = start_with_acl(broker, tmp_path, "topic read #")
    with subscribed(url, session=tmp_path / "session") as consumer:
        assert "cannot read" in consumer.fault
        broker.listen("none").publish(*health())
        receive(1, consumer)
        wait_until(lambda: receive(0, consumer) == [] and "cannot confirm alerts" in caplog.text)
        assert not consumer.fault


def test_a_broker_that_hangs_up_on_the_probe_is_only_listened_to(broker, monkeypatch):
    monkeypatch.setattr(subscriber, "MAX_HANG_UPS", 1)
    broker.start()
    with PacketFilter(broker.port, hang_up_on(b"/requests")) as proxy, Consumer(Broker.parse(proxy.url)) as consumer:
        wait_until(lambda: proxy.connections == 2 and consumer.fault == "it has yet to read anything")
        broker.listen("none").publish(*event(1))
        assert (numbers(receive(1, consumer)), proxy.connections) == ([1], 2)


@pytest.mark.parametrize(
    "payload", [b"{", b'{"lost": [{"epoch": "e", "first": 1e99, "last": 1}]}', b'{"alerts": [""]}x']
)
def test_a_bad_reply_is_unreadable(broker, tmp_path, payload):
    broker.start()
    with subscribed(broker.url, session=tmp_path / "session") as consumer:
        broker.listen("none").publish(f"drone-edge/{NODE}/replies/{consumer._session.client_id}", payload)
        assert isinstance(receive(1, consumer)[0], Unreadable)
