"""Network cameras: their addresses, their transports and their failures."""

import gc
import random
import signal
import ssl
import threading
import time
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.camera import stopping
from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.live import Camera
from drone_edge.camera.source import Source
from drone_edge.camera.still import capture_still
from drone_edge.core import backoff
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.demo.mosquitto import free_port
from drone_edge.fleet.doctor.support import redact
from tests.support.camera import start_camera
from tests.support.fleet import certify
from tests.support.http_camera import LOGIN, http_camera
from tests.support.media import wait_until
from tests.support.process import usage
from tests.support.rtsp import rtsp_camera, rtsp_url


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield partial(start_camera, stack)


@pytest.mark.parametrize(
    ("text", "location", "login", "shown"),
    [
        ("rtsp://cam/user=admin&password=My@Secret&channel=1", None, None, "rtsp://cam"),
        ("rtsp://cam:554/user=admin&password=My@Secret&channel=1", None, None, "rtsp://cam:554"),
        ("rtsp://cam:554/?password=My@Secret", None, None, "rtsp://..."),
        ("rtsp://u:Secret@cam/a?token=b@Secret&c", "rtsp://cam/a?token=b@Secret&c", ("u", "Secret"), "rtsp://cam"),
        ("rtsp://u:p@Secret/word@cam/a", "rtsp://cam/a", ("u", "p@Secret/word"), "rtsp://..."),
        ("rtsp://u:Secret/ab=@cam/a", "rtsp://cam/a", ("u", "Secret/ab="), "rtsp://..."),
        ("HTTP://[::1]:81/video?pwd=Secret", "http://[::1]:81/video?pwd=Secret", None, "http://[::1]:81"),
    ],
)
def test_only_what_is_certainly_a_host_and_a_port_is_shown(text, location, login, shown):
    source = Source.parse(text)
    assert (source.address, source.login, str(source)) == (location or text, login, shown)
    assert redact(f"opening {text} failed", set()) == f"opening {shown} failed"


@pytest.mark.parametrize(
    "text", ["rtsp://admin:Secret/stream", "http://admin:Secret", "rtsp://", "rtsp://u:Secret@:1/"]
)
def test_an_address_without_a_host_is_refused_and_not_shown(text):
    with pytest.raises(InputError, match="an address is") as refusal:
        Source.parse(text)
    assert "Secret" not in str(refusal.value) + redact(text, set())


@given(st.text("aZ1@:/?#=&.[", max_size=6), st.sampled_from(["rtsp://u:{}@cam/a", "rtsp://cam/a?password={}"]))
def test_no_password_is_shown_wherever_it_is(password, form):
    try:
        assert str(Source.parse(form.format(password))) in ("rtsp://cam", "rtsp://...")
    except InputError as error:
        assert "not shown" in str(error)


def test_a_password_in_the_path_connects(start):
    with rtsp_camera(port := free_port(), "no login"):
        assert start(f"rtsp://127.0.0.1:{port}/user=admin&password=My@Secret&channel=1").take(20)


def test_a_server_that_offers_only_udp_works(start):
    with rtsp_camera(port := free_port(), "only UDP"):
        assert start(rtsp_url(port)).take(20).image.size == (320, 240)
        assert capture_still(Source.parse(rtsp_url(port))).size == (320, 240)


@pytest.mark.parametrize(
    ("quirk", "path", "cause"),
    [("only sound", "/cam", "offers no video"), ("", "/other", "answers 404 Not Found; check the path")],
)
def test_what_an_rtsp_server_lacks_is_named(start, quirk, path, cause):
    with rtsp_camera(port := free_port(), quirk):
        camera = start(rtsp_url(port).replace("/cam", path))
        assert cause in wait_until(lambda: camera.fault)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_closed_port_is_named(start, scheme):
    camera = start(f"{scheme}://127.0.0.1:{free_port()}/?password=Secret")
    assert "does not accept a connection" in wait_until(lambda: camera.fault)


@pytest.mark.parametrize(
    "form",
    ["http://{login}@127.0.0.1:{port}/video", "gst:souphttpsrc location=http://127.0.0.1:{port}/video {properties}"],
)
def test_an_http_camera_gives_frames_and_is_reopened(start, monkeypatch, form):
    monkeypatch.setattr(backoff, "DELAYS_S", (0.05,))
    properties = 'user-id={} user-pw="{}"'.format(*LOGIN.split(":"))
    with http_camera() as port:
        camera = start(form.format(login=LOGIN, port=port, properties=properties))
        wait_until(lambda: camera.take(0.1) and camera.reconnects >= 2)
        assert camera.take(20).image.size == (320, 240)


@pytest.mark.parametrize(
    ("login", "path", "cause"), [("a:Secret", "video", "401 Unauthorized"), (LOGIN, "?Secret", "503")]
)
def test_an_http_cameras_refusal_is_named(start, caplog, login, path, cause):
    with http_camera() as port:
        camera = start(f"http://{login}@127.0.0.1:{port}/{path}")
        assert f"the camera answers {cause}" in wait_until(lambda: camera.fault)
    assert "Secret" not in caplog.text


@pytest.fixture
def https_camera(tmp_path):
    """Yields the address of a camera whose certificate is signed by `tmp_path`/ca.crt."""
    certify(tmp_path, "broker", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "broker.crt", tmp_path / "broker.key")
    with http_camera(tls=context) as port:
        yield f"https://{LOGIN}@127.0.0.1:{port}/video"


def test_an_https_camera_with_an_unknown_certificate_is_refused(https_camera, start):
    camera = start(https_camera)
    assert "certificate" in wait_until(lambda: camera.fault)


def test_an_https_camera_with_a_trusted_certificate_gives_frames(https_camera, start, tmp_path, monkeypatch):
    from gi.repository import Gio

    # A test must not change the system's authorities, so the element gets its own.
    trust = {"tls-database": Gio.TlsFileDatabase.new(str(tmp_path / "ca.crt"))}
    properties = Source.properties
    monkeypatch.setattr(Source, "properties", lambda source: properties(source) | trust)
    assert start(https_camera).take(20).image.size == (320, 240)


def test_a_pipeline_that_will_not_stop_is_abandoned_up_to_a_limit(monkeypatch):
    released, close = threading.Event(), CapturePipeline.close
    monkeypatch.setattr(CapturePipeline, "close", lambda pipeline: released.wait(60) and close(pipeline))
    monkeypatch.setattr(stopping, "STOP_S", 0.01)
    monkeypatch.setattr(stopping, "MAX_ABANDONED", 4)
    monkeypatch.setattr(backoff, "DELAYS_S", (0.01,))
    camera = Camera("cam0", Source.parse("gst:videotestsrc is-live=true num-buffers=1"))
    with pytest.raises(DroneEdgeError, match="4 pipelines of cam0 have hung"):
        camera.capture()
    released.set()
    assert (camera.reconnects, camera.dropped) == (3, 3)


def come_back_s(cameras):
    """Returns how long the last camera takes to give a frame that is new."""
    started_s = time.monotonic()
    for camera in cameras:
        wait_until(lambda camera=camera: (frame := camera.take(0.05)) and frame.captured.monotonic_s > started_s)
    return time.monotonic() - started_s


@pytest.mark.parametrize("faults", [24, pytest.param(500, marks=pytest.mark.slow)])
def test_eight_cameras_come_through_ends_of_stream_stalls_and_kills(start, faults):
    port, dice = free_port(), random.Random(3)
    cameras = [start(rtsp_url(port)) for _ in range(8)]
    plan = [("ends after 1", None), ("", signal.SIGKILL)]
    if faults > 100:
        plan += [("ends after 9", None), ("", signal.SIGSTOP)]
    waits_s, usages, done = [], [], 0
    while done < faults:
        for quirk, fault in plan:
            with rtsp_camera(port, quirk) as server:
                waits_s.append(come_back_s(cameras))
                for _ in range(0 if fault else 2):
                    wanted = [camera.reconnects + 1 for camera in cameras]
                    wait_until(lambda w=wanted: all(c.reconnects >= n for c, n in zip(cameras, w, strict=True)))
                    waits_s.append(come_back_s(cameras))
                if fault == signal.SIGSTOP:
                    server.send_signal(fault)
                    time.sleep(dice.uniform(3.2, 8))
                    server.send_signal(signal.SIGCONT)
                    waits_s.append(come_back_s(cameras))
                elif fault:
                    gc.collect()
                    usages.append(usage())
                done += 8 if fault else 16
    abandoned = sum(camera._stopper.abandoned for camera in cameras)
    print(f"{done} faults, longest wait {max(waits_s):.1f} s, {abandoned=}", *usages, sep="\n")
    assert not abandoned
    if faults > 100:  # the short run shares its processor with other tests
        assert max(waits_s) < 5
    early, late = usages[len(usages) // 4], usages[-1]
    assert late.threads <= early.threads + 8
    assert late.descriptors <= early.descriptors + 16
    assert late.memory_mb <= early.memory_mb + 30
