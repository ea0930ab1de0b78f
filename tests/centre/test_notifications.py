import base64
import io
import logging
import re
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from drone_edge.centre.notifications import NodeWatch, Notice, Notifier, notifier, read_targets, store
from drone_edge.centre.notifications.notice import summary
from drone_edge.core.errors import InputError
from tests.support.command import started
from tests.support.media import wait_until
from tests.support.receivers import MailServer, Webhook

JPEG = b"\xff\xd8\xff" + bytes(range(256))
DRONE = Notice("i-1", "incident", "airport", "Drone at airport", "Over the runway.", JPEG)
TYPED = "<b>Zoë</b> [x](http://example.org) *now* @everyone =?utf-8?q?a?= \\n :smile:"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for name, value in {"POLL_S": 0.01, "FIRST_RETRY_S": 0.02, "MAX_RETRY_S": 0.1, "STOP_S": 0.5}.items():
        monkeypatch.setattr(notifier, name, value)


@pytest.fixture
def root_log(caplog):
    """All that reaches the root logger. `caplog` also listens to the loggers that do not propagate."""
    caplog.set_level(logging.DEBUG)
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


def opened(folder, *urls):
    return closing(Notifier(read_targets(urls, []), folder / "notices.sqlite"))


@contextmanager
def running(folder, *urls):
    stop = threading.Event()
    with opened(folder, *urls) as sender, ThreadPoolExecutor(1) as pool:
        result = pool.submit(sender.run, stop)
        try:
            yield sender
        finally:
            stop.set()
            result.result()


def drain(sender):
    wait_until(lambda: not any(state.waiting for state in sender.states()))


def numbered(count, kind="incident"):
    return [Notice(f"{kind}{number}", kind, "airport", f"Drone {number}", "Seen.") for number in range(count)]


def test_each_receiver_gets_one_message_with_its_picture_through_an_outage_and_a_kill(tmp_path):
    webhook, mail = Webhook(), MailServer()
    program = f"""
import pathlib, threading
from drone_edge.centre.notifications import *
sender = Notifier(read_targets({[webhook.url, mail.url]}, []), pathlib.Path({str(tmp_path / "notices.sqlite")!r}))
sender.send([{DRONE!r}])
sender.run(threading.Event())
"""
    with started(sys.executable, "-c", program) as process:
        assert "refuses the connection" in process.stderr.readline()
    with running(tmp_path, webhook.url, mail.url) as sender:
        wait_until(lambda: all(state.fault == "it refuses the connection" for state in sender.states()))
        assert [(state.waiting, state.sent_s) for state in sender.states()] == [(1, None), (1, None)]
        with webhook, mail:
            drain(sender)
    with opened(tmp_path, webhook.url, mail.url) as sender:
        sender.send([DRONE])
        assert all(state.sent_s and not state.waiting for state in sender.states())
    (posted,), (mailed,) = webhook.messages, mail.messages
    assert (posted["title"], posted["message"]) == (DRONE.title, DRONE.body)
    assert [base64.b64decode(file["base64"]) for file in posted["attachments"]] == [JPEG]
    assert (mailed["Subject"], mailed.get_body().get_content().strip()) == (DRONE.title, DRONE.body)
    assert [file.get_content() for file in mailed.iter_attachments()] == [JPEG]


def test_a_full_disk_neither_ends_the_sending_nor_repeats_a_message(tmp_path):
    with Webhook() as webhook, running(tmp_path, webhook.url) as sender:
        alter = sender._store._db.executescript  # the file is locked against other connections
        alter("CREATE TRIGGER full BEFORE UPDATE ON queues BEGIN SELECT raise(ABORT, 'disk is full'); END")
        sender.send(numbered(2))
        wait_until(lambda: "disk is full" in str(sender.states()[0].fault))
        with sender._store._lock:
            alter("DROP TRIGGER full")
        drain(sender)
    assert [message["title"] for message in webhook.messages] == ["Drone 0", "Drone 1"]


def test_a_hanging_target_is_shown_and_delays_neither_another_nor_the_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "SLOW_S", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Webhook() as webhook,
        running(tmp_path, f"json://127.0.0.1:{silent.getsockname()[1]}/", webhook.url) as sender,
    ):
        sender.send_test("Ann")
        wait_until(lambda: webhook.messages and sender.states()[0].fault == "it does not answer")
    assert webhook.messages[0]["message"].startswith("Ann sent this test")


def test_a_late_message_says_when_it_happened(tmp_path):
    happened_s = time.time() - 3600
    with Webhook() as webhook, running(tmp_path, webhook.url) as sender:
        sender.send([replace(DRONE, time_s=happened_s)])
        drain(sender)
    assert time.strftime("happened at %Y-%m-%d %H:%M:%S", time.localtime(happened_s)) in webhook.messages[0]["message"]


def test_a_swarm_gets_a_few_messages_and_a_summary_and_delays_no_other_kind(tmp_path, monkeypatch):
    clock = type("Clock", (), {"time": time.time, "monotonic": lambda: 1000.0})
    monkeypatch.setattr(notifier, "time", clock)
    with Webhook() as webhook, running(tmp_path, webhook.url) as sender:
        for notice in numbered(notifier.BURST):
            sender.send([notice])
            drain(sender)
        sender.send(numbered(30) + numbered(1, "node"))
        wait_until(lambda: sender.states()[0].waiting == 25)
        clock.monotonic = lambda: 1000.0 + notifier.REFILL_S
        drain(sender)
    titles = [message["title"] for message in webhook.messages]
    assert titles == [*(f"Drone {number}" for number in (0, 1, 2, 3, 4, 0)), "25 incidents at airport"]
    assert re.fullmatch(r"(?s).*Drone 29\n.*Drone 10\nAnd 5 earlier\.", webhook.messages[-1]["message"])


def test_a_long_backlog_is_bounded_counted_and_follows_a_corrected_address(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_KEYS", 500)
    with opened(tmp_path, Webhook().url) as sender:
        sender.send(replace(notice, jpeg=JPEG * 20) for notice in numbered(3000))
    assert (tmp_path / "notices.sqlite").stat().st_size < 1_000_000  # the pictures were 15 MB
    with Webhook() as webhook, running(tmp_path, webhook.url) as sender:
        drain(sender)
    ((title, pictures),) = [(message["title"], len(message["attachments"])) for message in webhook.messages]
    assert (title, pictures) == ("3000 incidents", 1)


def test_an_added_target_gets_no_backlog_and_a_removed_one_is_reported(tmp_path, caplog):
    first, second = Webhook().url, MailServer().url
    with opened(tmp_path, first) as sender:
        sender.send([DRONE])
    with opened(tmp_path, first, second) as sender:
        assert [state.waiting for state in sender.states()] == [1, 0]
    with opened(tmp_path, second):
        assert "1 incident notices were waiting" in caplog.text


def test_a_summary_fits_an_sms():
    notice = summary(numbered(50), 50, 160)
    assert len(notice.title + notice.body) < 160
    assert notice.body.endswith(f"And {50 - notice.body.count('Drone')} earlier.")


def test_without_targets_nothing_is_written(tmp_path):
    with running(tmp_path) as sender:
        sender.send([DRONE])
        assert (sender.states(), sender.lost_nodes(), list(tmp_path.iterdir())) == ([], set(), [])


def test_a_receiver_that_refuses_pictures_gets_the_text(tmp_path):
    webhook = Webhook(lambda message: 413 if message["attachments"] else 200)
    with webhook, running(tmp_path, webhook.url) as sender:
        sender.send([DRONE])
        drain(sender)
        assert "refuses pictures" in sender.states()[0].fault
    assert [message["message"] for message in webhook.messages] == [DRONE.body]


@pytest.mark.parametrize("status", [301, 429, 503])
def test_a_passing_error_is_retried_with_the_picture(tmp_path, status):
    statuses = iter([status] * notifier.PICTURE_ATTEMPTS)
    with Webhook(lambda _: next(statuses, 200)) as webhook, running(tmp_path, webhook.url) as sender:
        sender.send([DRONE])
        drain(sender)
        assert sender.states()[0].fault is None
    assert [len(message["attachments"]) for message in webhook.messages] == [1]


def test_a_bad_recipient_is_shown_and_the_good_one_is_mailed_once(tmp_path):
    with MailServer() as mail:
        urls = f"{mail.url},nobody@example.org", mail.url.replace("guard", "nobody")
        with running(tmp_path, *urls) as sender:
            sender.send([DRONE])
            wait_until(lambda: sender.states()[1].fault and not sender.states()[0].waiting)
            partly, never = sender.states()
    assert ("only a part" in partly.fault, never.fault, len(mail.messages)) == (True, "it answers with error 550", 1)


def test_no_secret_is_shown_logged_or_stored(tmp_path, root_log):
    tail = "/Secret1?token=Secret2&-key=Secret3&+X-Key=Secret4&optional=yes"
    with Webhook(lambda _: 401) as webhook:
        urls = [f"json://Secret5:Secret6@127.0.0.1:{port}{tail}" for port in (webhook.port, Webhook().port)]
        with running(tmp_path, *urls) as sender:
            sender.send([DRONE])
            wait_until(lambda: all(state.fault for state in sender.states()))
            states = sender.states()
    assert (states[0].name, states[0].fault) == ("JSON (--notify 1)", "it answers with error 401")
    assert "secret" not in f"{states}{root_log.getvalue()}{(tmp_path / 'notices.sqlite').read_bytes()}".lower()


@pytest.mark.parametrize(
    "url",
    ["Hidden", "", "nothing://Hidden", "json://u:Hid/den@h", "json://h:99999/Hidden", "json://a/Hidden json://b/"],
)
def test_a_bad_address_is_named_by_its_place(url, root_log):
    with pytest.raises(InputError, match="--notify 2") as error:
        read_targets(["json://127.0.0.1/", url], [])
    assert "Hid" not in f"{error.value}{root_log.getvalue()}"


def test_a_file_of_addresses_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "notify.txt"
    path.write_bytes("\ufeff# Guards\r\n\r\n json://127.0.0.1/a  # day\r\njson://127.0.0.1/b".encode())
    names = [target.name for target in read_targets(["json://127.0.0.1/a"], [path])]
    assert names == ["JSON (notify.txt, line 3)", "JSON (notify.txt, line 4)"]
    for text, problem in [("# none\n", "has no address"), ("\nhttps://example.org/Hidden", "line 2 is not")]:
        path.write_text(text)
        with pytest.raises(InputError, match=problem):
            read_targets([], [path])


def test_typed_text_stays_text_in_mail(tmp_path):
    with MailServer() as mail, running(tmp_path, mail.url, f"{mail.url}&format=html") as sender:
        sender.send([Notice("k", "incident", "a", "=?utf-8?q?a?=\r\nBcc: b@example.org", f"{TYPED}\n.\n\ud800")])
        drain(sender)
    html, plain = sorted(mail.messages, key=lambda message: message.get_body().get_content_type())
    assert (plain["Subject"].replace("\u200b", ""), plain["Bcc"]) == ("=?utf-8?q?a?= Bcc: b@example.org", None)
    assert plain.get_body().get_content().replace("\u200b", "").splitlines() == [TYPED, ".", "?"]
    assert html.get_body().get_content().startswith("&lt;b&gt;Zoë")


@pytest.mark.parametrize("url", ["mmost://127.0.0.1:{}/token", "json://127.0.0.1:{}/?format=markdown&:message=text"])
def test_typed_text_stays_text_in_a_markdown_chat(url):
    with Webhook() as chat:
        (target,) = read_targets([url.format(chat.port)], [])
        assert target.send(replace(DRONE, body=TYPED)).is_sent
    text = chat.messages[0]["text"]
    assert not re.search(r"(?<!\\)[*<\[]|@everyone", text)
    assert re.sub(r"\\(.)|\u200b", r"\1", text).endswith(TYPED)


def test_an_sms_service_gets_the_whole_text_without_the_picture(monkeypatch):
    texts = []

    def request(_session, method, url, data, **_):  # Twilio's address cannot be changed
        texts.append(data["Body"])
        response = requests.Response()
        response.status_code = 201
        return response

    monkeypatch.setattr(requests.Session, "request", request)
    (target,) = read_targets([f"twilio://AC{'a' * 32}:{'b' * 32}@15005550006/15005550009"], [])
    assert target.send(replace(DRONE, body="word " * 40)).is_sent
    assert (" ".join(texts).count("word"), max(map(len, texts)) <= 160, DRONE.title in texts[0]) == (40, True, True)


def watched(spans, watch=None):
    """The time and the notice of each change. A span is seconds, and the states by node or None for no broker."""
    watch = watch or NodeWatch()
    seconds = [states for duration_s, states in spans for _ in range(duration_s)]
    return [
        (now_s, notice)
        for now_s, states in enumerate(seconds)
        if states is not None
        for notice in watch.update({node: (state, []) for node, state in states.items()}, now_s)
    ]


def one_node(*spans):
    return [(duration_s, state and {"a/n": state}) for duration_s, state in spans]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(60, "quiet"), (20, "blind"), (99, "offline"), (40, "degraded")], ["blind", "working again"]),
        ([(35, "offline"), (60, "quiet")], []),
        ([(50, "offline")], ["offline"]),
        ([(60, "quiet"), (20, None), (35, "offline"), (60, "quiet")], []),
        ([(60, "quiet"), (10, "blind"), (40, "quiet"), (10, "blind"), (40, "quiet"), (40, "stopped")], []),
        ([(70, "stopped")], ["stopped"]),
        ([(5, "blind"), (5, "quiet")] * 500, ["blind"]),
        ([(60, "blind"), (300, "quiet")] * 50, ["blind", "working again", "blind", "working again", "blind"]),
        ([(20, "blind"), (3700, "quiet")] * 5, ["blind", "working again"] * 5),
        ([(1, "offline"), (9, None)] * 60, ["offline"]),
    ],
)
def test_what_is_said_of_one_node(spans, expected):
    assert [notice.title for _, notice in watched(one_node(*spans))] == [f"a/n is {change}" for change in expected]


def test_a_site_that_fails_and_recovers_node_by_node_is_two_messages():
    def site(down):
        return {"b/n": "quiet"} | {f"a/{number}": "offline" if number < down else "quiet" for number in range(10)}

    spans = [(60, 0), *((1, down) for down in range(10)), (60, 10), *((2, down) for down in range(9, 0, -1)), (60, 0)]
    titles = [notice.title for _, notice in watched((duration_s, site(down)) for duration_s, down in spans)]
    assert titles == ["10 nodes at a are offline", "10 nodes at a are working again"]


def test_a_restart_neither_repeats_a_loss_nor_misses_its_recovery(tmp_path):
    url = Webhook().url
    titles = []
    for spans in [[(60, {"a/n": "blind"})]] * 2 + [[(9, {}), (60, {"a/n": "quiet"})]] * 2:
        with opened(tmp_path, url) as sender:
            notices = [notice for _, notice in watched(spans, NodeWatch(sender.lost_nodes()))]
            sender.send(notices)
            titles.append([notice.title for notice in notices])
    assert titles == [["a/n is blind"], [], ["a/n is working again"], []]


STATES = st.sampled_from(["quiet", "degraded", "blind", "offline", "stopped", None])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 90), STATES), max_size=20), st.booleans())
def test_losses_and_recoveries_alternate_and_the_last_is_true(spans, ends_lost):
    ending = (70, "offline") if ends_lost else (2000, "quiet")
    said = [False] + [notice.lost_nodes["a/n"] for _, notice in watched(one_node(*spans, ending))]
    assert said == [bool(index % 2) for index in range(len(said))]
    assert said[-1] == ends_lost
