"""The software decoder takes over from a hardware decoder that fails, and only then."""

import math
import signal
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from drone_edge.camera import live, v4l2
from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.decoders import DecoderChoice, HardwareDecoderError
from drone_edge.camera.gst import GLib, Gst, GstVideo, has_element
from drone_edge.camera.recording import read_frames
from drone_edge.camera.source import Source
from drone_edge.camera.still import capture_still
from drone_edge.core import backoff
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import free_port
from tests.camera import nvidia
from tests.support.camera import start_camera
from tests.support.media import record, wait_until
from tests.support.rtsp import rtsp_camera, rtsp_url

pytestmark = pytest.mark.skipif(not has_element("openh264enc"), reason="needs GStreamer's openh264enc")
TOOK_OVER = "decoding in software, because nvv4l2decoder cannot decode it ("
H264 = "openh264enc ! h264parse ! mp4mux"


@pytest.fixture
def hardware(monkeypatch):
    plan = SimpleNamespace(inner="avdec_h264", frames=0, fault="error", uses=0)
    monkeypatch.setattr(nvidia.Decoder, "plan", plan)
    monkeypatch.setattr(backoff, "DELAYS_S", (0.05,))
    with nvidia.installed("nvv4l2decoder", nvidia.Decoder):
        yield plan


@pytest.fixture
def stack(hardware):
    with ExitStack() as stack:
        yield stack


def clip(folder, encode=H264):
    return record(f"videotestsrc num-buffers=20 pattern=ball ! video/x-raw,format=I420 ! {encode}", folder / "clip")


@pytest.mark.parametrize(("encode", "inner"), [(H264, "avdec_h264"), ("jpegenc ! avimux", "jpegdec")])
@pytest.mark.parametrize(("fault", "frames"), [("error", 0), ("silence", 0), ("error", 10)])
def test_a_file_is_read_whole(hardware, stack, tmp_path, caplog, encode, inner, fault, frames):
    vars(hardware).update(inner=inner, fault=fault, frames=frames)
    path = clip(tmp_path, encode)
    times = [frame.captured.monotonic_s for frame in read_frames(path)]
    assert times == pytest.approx([number / 30 for number in range(20)], abs=0.002)
    assert caplog.text.count(TOOK_OVER) == 1

    camera, numbers = start_camera(stack, str(path)), []
    while not camera.is_finished:
        numbers += [frame.number] if (frame := camera.take(1)) else []
    assert numbers == sorted(set(numbers))
    assert (numbers[-1], len(numbers) + camera.dropped, camera.fault) == (19, 20, None)
    assert [fallback.startswith(TOOK_OVER) for fallback in camera.fallbacks] == [True]


@pytest.mark.parametrize(("fault", "frames"), [("error", 0), ("silence", 0), ("silence", 5)])
def test_rtsp(hardware, stack, monkeypatch, fault, frames):
    vars(hardware).update(fault=fault, frames=frames)
    monkeypatch.setattr(live, "FIRST_FRAME_S", 2)
    monkeypatch.setattr(live, "NEXT_FRAME_S", 1)
    stack.enter_context(rtsp_camera(port := free_port()))
    camera = start_camera(stack, rtsp_url(port))
    assert wait_until(lambda: camera.fallbacks, 60)[0].startswith(TOOK_OVER)
    uses, reconnects = hardware.uses, camera.reconnects
    camera.reopen()
    wait_until(lambda: camera.reconnects > reconnects)
    camera.take(0)
    assert camera.take(20)
    assert (hardware.uses, len(camera.fallbacks)) == (uses, 1)


def test_the_launches_of_an_mjpeg_camera(hardware, stack, monkeypatch):
    hardware.inner = "jpegdec"
    launches = v4l2.launches_for([v4l2.Mode("image/jpeg", None, 320, 240, v4l2.Fraction(30))], "video0")
    launches = [f"videotestsrc is-live=true ! jpegenc ! {launch.partition('!')[2]}" for launch in launches]
    monkeypatch.setattr(Source, "launches", lambda _: launches)
    camera = start_camera(stack, "gst:camera")
    assert camera.take(20).image.size == capture_still(camera.source).size == (320, 240)
    assert camera.fallbacks == [f"{TOOK_OVER}Failed to process frame)"]


def test_a_camera_that_is_absent_refuses_or_stalls_keeps_its_hardware_decoder(hardware, stack, monkeypatch):
    hardware.frames = math.inf
    monkeypatch.setattr(live, "NEXT_FRAME_S", 1)
    camera = start_camera(stack, rtsp_url(port := free_port()))
    wait_until(lambda: camera.reconnects > 2)
    server = stack.enter_context(rtsp_camera(port))
    refused = start_camera(stack, f"rtsp://ops.cam:wrong@127.0.0.1:{port}/cam")
    wait_until(lambda: refused.reconnects > 2)
    assert "authorized" in refused.fault.lower()
    assert not refused._decoder.software
    refused.stop()
    for uses in range(1, 4):
        wait_until(lambda: camera.take(1) and not camera.fault)
        assert (hardware.uses >= uses, camera.fallbacks) == (True, [])
        if uses < 3:
            server.send_signal(signal.SIGSTOP)
            assert wait_until(lambda: camera.fault) == "no frame for 1 s"
            server.send_signal(signal.SIGCONT)


def test_hardware_is_tried_again_if_software_does_no_better_or_failures_are_far_apart():
    choice, blamed = DecoderChoice(is_file=False), HardwareDecoderError()
    failures = [(blamed, 0), (blamed, 0), (DroneEdgeError(), 0), (blamed, 0), (blamed, 10**6), (blamed, 10**6)]
    assert [choice.note_failure(*failure) for failure in failures] == [False, True, False, False, False, False]


@pytest.mark.parametrize(("width", "paced", "limited"), [(1920, True, True), (2560, True, False), (64, False, False)])
def test_a_file_that_plays_as_a_camera_is_decoded_one_frame_at_a_time(tmp_path, width, paced, limited):
    path = record(f"videotestsrc num-buffers=2 ! video/x-raw,width={width},height=1080 ! {H264}", tmp_path / "clip")
    source = Source("file", str(path))
    with closing(CapturePipeline(source, *source.launches(), paced=paced)) as pipeline:
        pipeline.pull(20)
        (decoder,) = (part for part in pipeline._pipeline.iterate_recurse() if part.name.startswith("avdec_"))
        assert bool(decoder.get_property("thread-type")) == limited


def test_the_software_decoder_hands_over_its_own_buffer(tmp_path):
    path = record(f"videotestsrc num-buffers=8 ! video/x-raw,width=1920,height=1080 ! {H264}", tmp_path / "clip")
    source = Source("file", str(path))
    with closing(CapturePipeline(source, *source.launches(), paced=False)) as pipeline:
        *_, buffer = (pipeline.pull(20).sample.get_buffer() for _ in range(8))
        assert GstVideo.buffer_get_video_meta(buffer).offset[1] >= 1920 * 1088  # it is still padded
        assert buffer.n_memory() == 1


def test_a_pipeline_stops_although_its_decoder_reports_an_error_meanwhile(hardware):
    hardware.inner = "jpegdec"
    launch = "videotestsrc is-live=true ! jpegenc"
    capture = CapturePipeline(Source("gst", launch), launch, paced=True)
    with pytest.raises(HardwareDecoderError):
        capture.pull(20)
    elements = list(capture._pipeline.iterate_recurse())
    (decoder,) = (element for element in elements if element.name.startswith("jpegdec"))

    def fail(_bus, message):
        if message.src == decoder and message.parse_state_changed().newstate == Gst.State.READY:
            error = GLib.Error.new_literal(Gst.StreamError.quark(), "Failed to process frame.", 1)
            decoder.post_message(Gst.Message.new_error(decoder, error, ""))

    capture._bus.enable_sync_message_emission()
    capture._bus.connect("sync-message::state-changed", fail)
    capture.close()
    assert {element.current_state for element in elements} == {Gst.State.NULL}
