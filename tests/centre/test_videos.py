"""The console's library fetches clips from a node, over a real broker."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from drone_edge.broker import Broker
from drone_edge.centre.console import video_download, video_store
from drone_edge.centre.console.videos import VideoLibrary
from drone_edge.centre.triangulation import TrackKey
from drone_edge.contract import ChunkRequest
from drone_edge.demo.mosquitto import free_port
from drone_edge.evidence.clip_folder import ClipFolder
from tests.support.alerts import BUILDER, alert
from tests.support.media import wait_until
from tests.support.relay import Relay
from tests.support.video import FPS, UNIX_S, jpeg_packet, record, running, serving

NODE = "airport/north-3"
A, B, C = (TrackKey(NODE, "cam0", name) for name in "abc")
FLIGHTS = {"a": (6, 7, 9), "b": (21, 22, 24), "c": (36, 37, 39)}


@pytest.fixture
def site(broker, tmp_path, monkeypatch):
    """A node's folder with a clip of about 1.4 MB for each of the flights, and ways to start it and a library."""
    monkeypatch.setattr(video_download, "ANSWER_S", 1.0)
    monkeypatch.setattr(video_store, "NO_CLIP_S", 0)
    (tmp_path / "node").mkdir()
    record(ClipFolder(tmp_path / "node/clips", 10**8), 45, FLIGHTS, partial(jpeg_packet, padding=10_000))

    def library(url=broker.url, max_bytes=10**8):
        return running(VideoLibrary(Broker.parse(url), tmp_path / "videos", max_bytes))

    return SimpleNamespace(
        clips=tmp_path / "node/clips", node=partial(serving, broker.url, tmp_path / "node"), library=library
    )


def settled(library, *tracks):
    def outcome():
        videos = library.videos(tracks)
        return all(video.state in ("stored", "unavailable") for video in videos) and videos

    return wait_until(outcome, 60)


def fetch(library, track):
    library.want([track])
    (video,) = settled(library, track)
    return video


@pytest.mark.parametrize("limit", ["", "max_packet_size 30000", "message_size_limit 100000"])
def test_a_clip_arrives_whole_within_the_brokers_limit_and_is_there_after_a_restart(site, broker, limit):
    broker.start(limit)
    with site.node(), site.library() as library:
        video = fetch(library, A)
    assert (video.state, video.size, video.path.suffix) == ("stored", (64, 48), ".mp4")
    assert (video.start_s - UNIX_S, video.duration_s) == pytest.approx((0.9, 13.2), abs=0.11)
    assert video.original.read_bytes() == (site.clips / "00000001-cam0-a.mkv").read_bytes()
    assert [video.start_s - UNIX_S + t for t, *_ in video.boxes["a"]] == pytest.approx([b[1] for b in video.boxes["a"]])
    with site.library() as library:
        assert library.videos([A]) == [video] == [library.video(video.id)]
        library.delete([A])
        assert library.video(video.id) is None
        wait_until(lambda: not (video.path.exists() or video.original.exists()))


def test_the_shipped_access_rules_let_video_through(site, broker, tmp_path):
    rules = (Path(__file__).parents[2] / "systemd/site/acl").read_text()
    (tmp_path / "acl").write_text(rules.replace("@SITE@", "airport"))
    (tmp_path / "users").write_text("north-3:secret\ncentre:secret\n")
    subprocess.run(["mosquitto_passwd", "-U", tmp_path / "users"], check=True)
    listener = f"listener {(port := free_port())} 127.0.0.1\nprotocol websockets\nsocket_domain ipv4"
    broker.start(f"acl_file {tmp_path}/acl\npassword_file {tmp_path}/users\n{listener}")
    (tmp_path / "small").mkdir()  # Mosquitto 2.0.11 passes video to a WebSocket at only 40 kB/s
    record(ClipFolder(tmp_path / "small/clips", 10**8), 45, FLIGHTS, jpeg_packet)
    with (
        serving(f"ws://north-3:secret@127.0.0.1:{port}", tmp_path / "small"),
        site.library(f"ws://centre:secret@127.0.0.1:{port}") as library,
    ):
        assert fetch(library, A).state == "stored"


@pytest.mark.parametrize("broken", ["console", "node", "link"])
def test_a_transfer_resumes_where_it_stopped(site, broker, broken):
    broker.start()
    offsets = []
    halfway, go_on = threading.Event(), threading.Event()

    def note(request):
        if isinstance(request, ChunkRequest):
            offsets.append(request.offset)
            if request.offset > 500_000:
                halfway.set()
                go_on.wait(30)

    with Relay(broker.port) as relay, ExitStack() as node, ExitStack() as console:
        node.enter_context(site.node(note))
        library = console.enter_context(site.library(f"mqtt://127.0.0.1:{relay.port}"))
        library.want([A])
        assert halfway.wait(30)
        assert 0.3 < library.videos([A])[0].fraction < 0.7
        {"console": console.close, "node": node.close, "link": relay.cut}[broken]()
        go_on.set()
        if broken == "console":
            library = console.enter_context(site.library())
        elif broken == "node":
            node.enter_context(site.node(note))
        assert [video.state for video in settled(library, A)] == ["stored"]
    assert offsets == sorted(offsets)


@pytest.mark.parametrize(
    ("options", "track", "words"),
    [
        ({"remote": "off", "clips_mb": 100}, A, 'set remote = "view"'),
        ({"clips_mb": 0}, A, "set clips_mb"),
        ({}, A._replace(track_id="../../outbox.sqlite"), "does not have this video"),
    ],
)
def test_a_node_that_gives_no_video_says_why(site, broker, options, track, words):
    broker.start()
    listener = broker.listen()
    with site.node(**options), site.library() as library:
        video = fetch(library, track)
        assert (video.state, video.path, words in video.reason) == ("unavailable", None, True)
        if options:
            request = ChunkRequest(session="s", serial=1, offset=0)
            listener.publish(f"drone-edge/{NODE}/requests", request.model_dump_json())
            wait_until(lambda: any(message.topic.endswith("/s/refusal") for message in listener.messages))
    assert not any("/chunks/" in message.topic for message in listener.messages)


def test_an_older_node_and_a_silent_one_are_named_and_the_video_comes_once_they_serve(site, broker):
    broker.start()
    listener = broker.listen()
    info = {"versions": {}, "model": "m", "labels": [], "cameras": {}}
    with site.library() as library:
        library.want([A])
        wait_until(lambda: listener.payloads("requests") and "does not answer" in library.videos([A])[0].reason)
        listener.publish(f"drone-edge/{NODE}/info", json.dumps(info))
        assert "older release" in settled(library, A)[0].reason
        with site.node():
            wait_until(lambda: library.videos([A])[0].state == "stored")
        assert library.videos([B])[0].state == "unavailable"


def test_the_cap_deletes_the_oldest_video_that_is_not_held(site, broker, tmp_path):
    broker.start()
    with site.node(), site.library(max_bytes=6_500_000) as library:
        library.hold([A], True)
        assert [fetch(library, track).state for track in (A, B, C)] == ["stored"] * 3
        videos = library.videos([A, B, C])
        assert [video.state for video in videos] == ["stored", "unavailable", "stored"]
        assert "deleted to make room" in videos[1].reason
        assert sum(path.stat().st_size for path in (tmp_path / "videos").iterdir()) <= 6_500_000
    with site.library(max_bytes=10**6) as library:
        wait_until(lambda: library.videos([C])[0].state == "unavailable")
        assert library.videos([A])[0].state == "stored"


def test_a_clip_that_changes_on_the_way_is_never_called_stored(site, broker):
    def damage(request):
        if isinstance(request, ChunkRequest):
            with (site.clips / "00000001-cam0-a.mkv").open("r+b") as file:
                file.seek(700_000)
                file.write(b"damage")

    broker.start()
    with site.node(damage), site.library() as library:
        assert fetch(library, A).reason == "The video arrived damaged."


def test_a_clip_of_the_first_release_plays_and_a_file_of_another_kind_does_not(site, broker):
    (site.clips / "00000001.jsonl").unlink()
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n1.mkv\n#EXT-X-ENDLIST\n"
    (site.clips / "00000002-cam0-b.mkv").write_bytes(playlist)
    os.truncate(site.clips / "00000003-cam0-c.mkv", 700_000)
    os.truncate(site.clips / "00000003.jsonl", 400)
    broker.start()
    with site.node(), site.library() as library:
        old, other, cut = (fetch(library, track) for track in (A, B, C))
    assert (old.state, old.start_s, old.boxes) == ("stored", None, {})
    assert (other.state, other.path) == ("unavailable", None)
    assert other.original.read_bytes() == playlist
    assert (cut.state, cut.duration_s) == ("stored", pytest.approx(70 / FPS, abs=0.7))  # each frame has about 10 kB


def test_alerts_go_on_while_a_transfer_waits_for_the_disk(site, broker):
    broker.start()
    listener = broker.listen()
    asked, released = threading.Event(), threading.Event()
    with site.node(lambda _: (asked.set(), released.wait(30))) as publisher, site.library() as library:
        library.want([A])
        assert asked.wait(20)
        publisher.send_alert(alert(), BUILDER)
        wait_until(lambda: listener.payloads("alerts"))
        released.set()


def test_chunks_shrink_on_a_slow_link_so_that_an_alert_waits_little(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(video_download, "time", SimpleNamespace(monotonic=lambda: clock.now))
    download = video_download.Download({"serial": 1, "size_bytes": 10**9}, tmp_path / "clip")
    for bytes_per_s in (10**7, 50_000, 500_000):
        for _ in range(12):
            size = download.request("s").max_bytes
            clock.now += 0.08 + size / bytes_per_s
            download.add(bytes(size))
        assert size == pytest.approx(min(bytes_per_s * video_download.CHUNK_S, 200_000), rel=0.1)
