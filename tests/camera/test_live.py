import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from drone_edge.camera import argus, live
from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.converter import Converter
from drone_edge.camera.live import Camera
from drone_edge.camera.newest import Pace
from drone_edge.camera.source import Source
from drone_edge.core import backoff
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import free_port
from tests.support.camera import start_camera
from tests.support.media import square_video, wait_until
from tests.support.process import usage
from tests.support.rtsp import rtsp_camera, rtsp_url


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def serve(stack, port):
    return stack.enter_context(rtsp_camera(port))


@pytest.mark.parametrize("turns", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_a_slow_reader_gets_the_newest_frame_and_drops_are_counted(stack, turns):
    camera, frames = start_camera(stack, "gst:videotestsrc is-live=true"), []
    for _ in range(turns):
        dropped = camera.dropped
        frames.append(camera.take(20))
        assert frames[-1].number >= dropped + len(frames) - 1
        assert 0 <= time.monotonic() - frames[-1].captured.monotonic_s < 2
        assert frames[-1].captured.unix_s == pytest.approx(time.time(), abs=2)
        wanted = camera.dropped + 5
        wait_until(lambda wanted=wanted: camera.dropped >= wanted)
    stack.close()  # stops the camera, and waits for its thread
    frames.append(camera.take(1))
    assert frames[-1].number > 30
    assert camera.dropped == frames[-1].number + 1 - len(frames)


def test_frames_that_nobody_takes_are_neither_converted_nor_copied(stack, monkeypatch):
    conversions, convert = [], Converter.convert
    monkeypatch.setattr(Converter, "convert", lambda *arguments: conversions.append(1) or convert(*arguments))
    camera, copies = start_camera(stack, "gst:videotestsrc is-live=true ! video/x-raw,format=BGRx,framerate=100/1"), []
    taken = camera.take(20)
    dropped = camera.dropped
    conversions.clear()
    camera.importer.upload = lambda image: copies.append(1) or image
    wait_until(lambda: camera.dropped >= dropped + 30)
    assert (len(conversions), len(copies)) == (0, 0)
    assert camera.take(20).number >= taken.number + 31
    assert (len(conversions), len(copies)) == (1, 1)


def test_the_frame_that_the_reader_is_due_to_take_is_copied_while_it_is_busy(stack, monkeypatch):
    camera, threads = start_camera(stack, "gst:videotestsrc is-live=true"), []
    camera.take(20)
    camera.importer.upload = lambda image: threads.append(threading.current_thread()) or image
    monkeypatch.setattr(Pace, "note_arrival", lambda *_: True)
    wait_until(lambda: threads)
    assert camera.take(20)
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("turn_ms", [41, 105, 333])
def test_a_steady_readers_frames_are_predicted_exactly(turn_ms):
    pace, predicted, taken = Pace(), set(), set()
    for tick in range(30_000):  # of half a millisecond, so that no frame arrives just as the reader returns
        if tick % 66 == 0 and pace.note_arrival(tick / 2000):
            predicted.add(tick // 66)
        if tick % (2 * turn_ms) == 1:
            pace.note_return(tick / 2000)
            pace.note_taken(tick / 2000)
            taken.add(tick // 66)
    settled = set(range(30, 400))
    assert predicted & settled == taken & settled != set()


def test_a_frame_that_cannot_be_converted_reopens_the_source(stack, monkeypatch):
    camera = start_camera(stack, "gst:videotestsrc is-live=true ! video/x-raw,format=BGRx")
    camera.take(20)

    def fail(*_):
        raise DroneEdgeError("no memory")

    with monkeypatch.context() as patch:
        patch.setattr(Converter, "convert", fail)
        wait_until(lambda: not camera.take(0.1) and camera.fault == "no memory")
    assert camera.take(20)


def test_a_file_plays_at_its_own_pace_and_ends(stack, tmp_path):
    camera = start_camera(stack, str(square_video(tmp_path / "a.webm", seconds=1)))
    times = []
    while not camera.is_finished:
        if frame := camera.take(10):
            times.append(time.monotonic())
            last = frame
    assert (last.number, camera.fault) == (29, None)
    assert times[-1] - times[0] > 0.7


def test_a_file_waits_while_its_first_frame_is_worked_on(stack, tmp_path):
    camera = start_camera(stack, str(square_video(tmp_path / "a.webm", seconds=1)))
    assert camera.take(10).number == 0
    time.sleep(1.5)  # the slow work, which outlasts the file
    assert camera.take(10).number < 10


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_rtsp_is_reopened_after_its_server_dies_or_freezes(stack, fault):
    port = free_port()
    camera = start_camera(stack, rtsp_url(port))
    wait_until(lambda: camera.fault)
    server = serve(stack, port)
    assert camera.take(20).image.size == (320, 240)
    server.send_signal(fault)
    reason = wait_until(lambda: camera.fault)
    assert (reason == "no frame for 3 s") == (fault == signal.SIGSTOP)
    server.kill()
    server.wait()
    camera.take(0)
    serve(stack, port)
    assert camera.take(20)
    assert camera.fault is None


def test_rtsp_is_reopened_when_a_slow_decoder_lets_it_fall_behind(stack, monkeypatch, caplog):
    pull = CapturePipeline.pull
    monkeypatch.setattr(CapturePipeline, "pull", lambda *arguments: time.sleep(0.2) or pull(*arguments))
    monkeypatch.setattr(live, "NEXT_FRAME_S", 1)
    serve(stack, port := free_port())
    camera = start_camera(stack, rtsp_url(port))
    wait_until(lambda: "the video has fallen 1 s behind" in caplog.text)
    camera.take(0)
    assert camera.take(20)


def test_a_wrong_password_is_reported_but_not_logged(stack, caplog):
    port = free_port()
    serve(stack, port)
    camera = start_camera(stack, f"rtsp://ops.cam:MARKER@127.0.0.1:{port}/cam")
    assert "authorized" in wait_until(lambda: camera.fault).lower()
    assert "MARKER" not in caplog.text + camera.fault


def test_200_failed_connects_leak_nothing_and_frames_then_resume(stack, monkeypatch):
    monkeypatch.setattr(backoff, "DELAYS_S", (0.001,))
    monkeypatch.setattr("drone_edge.camera.capture._POLL_NS", 1_000_000)
    gc.collect()
    gc.disable()  # what only a collection frees would pile up for hours in the field
    stack.callback(gc.enable)
    port, usages = free_port(), []
    camera = start_camera(stack, rtsp_url(port))
    for attempts in (20, 220):
        wait_until(lambda attempts=attempts: camera.reconnects >= attempts, 120)
        usages.append(usage())
    early, late = usages
    assert late.memory_mb - early.memory_mb < 5
    assert late.descriptors - early.descriptors < 15  # one attempt may be under way
    assert late.threads - early.threads < 5
    monkeypatch.undo()
    serve(stack, port)
    assert camera.take(60)


def test_a_csi_camera_is_retried_until_argus_restarts_and_then_ends_the_process(stack, monkeypatch, tmp_path):
    monkeypatch.setattr(argus, "SOCKET", tmp_path / "argus_socket")
    monkeypatch.setattr(backoff, "DELAYS_S", (0.05,))
    failing = "gst:videotestsrc is-live=true num-buffers=1"
    camera, other = Camera("cam0", Source.parse(f"{failing} name={argus.ELEMENT}")), start_camera(stack, failing)
    capture = stack.enter_context(ThreadPoolExecutor(1)).submit(camera.capture)
    stack.callback(camera.stop)
    wait_until(lambda: camera.reconnects > 1)
    argus.SOCKET.touch()
    with pytest.raises(DroneEdgeError, match="Argus has restarted"):
        capture.result(30)
    reconnects = other.reconnects
    wait_until(lambda: other.reconnects > reconnects + 1)
