"""Each kind of camera gives packets that become a video for the browser, with every frame in its place."""

import itertools
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from drone_edge.camera import jpeg_encoder
from drone_edge.camera.live import Camera
from drone_edge.camera.packets import Muxer
from drone_edge.camera.source import Source
from drone_edge.images import to_pil
from tests.support.http_camera import LOGIN, http_camera

av = pytest.importorskip("av")
from drone_edge.centre.console.video_conversion import convert  # noqa: E402

FRAMES = 24
BALL = f"gst:videotestsrc num-buffers={FRAMES} pattern=ball ! video/x-raw,width=322,height=240,framerate=30/1,format="
H264 = f"{BALL}I420 ! openh264enc gop-size=10"


def capture(source, frames=None):
    """Returns the packets, and the frames that a slow reader took."""
    packets, taken = [], []
    camera = Camera("cam0", Source.parse(source))
    camera.recorder = SimpleNamespace(add_packet=packets.append, encoding_fault=None)
    thread = threading.Thread(target=camera.capture)
    thread.start()
    while not camera.is_finished and len(packets) < (frames or 1000):
        taken += filter(None, [camera.take(1)])
        time.sleep(0.1)
    camera.stop()
    thread.join()
    assert (camera.fault, camera.recorder.encoding_fault) == (None, None)
    return packets, taken


def play(packets, folder):
    """Returns the pictures of the MP4, by their time on the packets' clock."""
    with closing(Muxer(packets[0])) as muxer:
        (folder / "clip.mkv").write_bytes(b"".join(map(muxer.add, packets)) + muxer.finish())
    convert(str(folder / "clip.mkv"), str(folder / "clip.mp4"), 10**7)
    with av.open(folder / "clip.mp4") as video:
        assert video.streams.video[0].codec_context.name == "h264"
        return {packets[0].time_s + frame.time: frame.to_ndarray(format="gray") for frame in video.decode()}


def centre(pixels):
    return np.argwhere(pixels > 128).mean(0)


def assert_same_pictures(pictures, taken):
    shown = [frame for frame in taken if frame.stream_s > min(pictures) - 0.002]
    assert shown
    for frame in shown:
        time_s = min(pictures, key=lambda time_s: abs(time_s - frame.stream_s))
        assert time_s == pytest.approx(frame.stream_s, abs=0.002)
        assert centre(pictures[time_s]) == pytest.approx(centre(np.asarray(to_pil(frame.image).convert("L"))), abs=1)


@pytest.mark.parametrize(
    ("source", "is_original"),
    [
        (H264, True),
        (f"{H264} ! h264parse ! video/x-h264,stream-format=byte-stream,alignment=au ! avdec_h264", True),
        (f"{BALL}I420 ! x265enc speed-preset=ultrafast key-int-max=10 option-string=open-gop=0:log-level=0", True),
        (f"{BALL}I420 ! jpegenc ! jpegdec ! queue", True),
        (f"{BALL}I420 ! jpegenc ! jpegdec ! videoflip method=horizontal-flip", False),
        (f"{H264} ! taginject tags=image-orientation=rotate-90", False),
        (f"{BALL}I420 ! vp8enc deadline=1", False),
        *((BALL + name, False) for name in ("NV12", "YUY2", "UYVY", "RGB", "GRAY8", "GRAY16_LE")),
    ],
)
def test_every_frame_is_recorded_though_the_reader_skips_some(tmp_path, monkeypatch, source, is_original):
    monkeypatch.setattr(jpeg_encoder, "CORE_FRACTION", 10)
    packets, taken = capture(source)
    packets = [packet for packet in packets if packet.format == packets[-1].format]
    assert (len(packets), packets[0].format.is_original) == (FRAMES, is_original)
    assert packets[0].format.frame_size == taken[0].image.size
    later = list(itertools.dropwhile(lambda packet: not packet.is_key, packets[1:]))
    pictures = play(later, tmp_path)
    assert len(taken) < FRAMES
    assert len(pictures) == len(later)
    assert_same_pictures(pictures, taken)


def test_b_frames_keep_their_order(tmp_path):
    with av.open(tmp_path / "camera.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, {"bf": "3", "b_strategy": "0"}, width=160, height=64)
        for number in range(FRAMES):
            pixels = np.zeros((64, 160), np.uint8)
            pixels[20:36, 4 * number : 4 * number + 16] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        video.mux(stream.encode())
    packets, taken = capture(str(tmp_path / "camera.mp4"))
    assert [packet.time_s for packet in packets] != sorted(packet.time_s for packet in packets)
    pictures = play(packets, tmp_path)
    assert len(pictures) == FRAMES
    assert_same_pictures(pictures, taken)


def test_an_http_camera_keeps_its_own_jpegs(tmp_path):
    with http_camera(frames=1000) as port:
        packets, _ = capture(f"http://{LOGIN.replace('@', '%40').replace('/', '%2F')}@127.0.0.1:{port}/video", 10)
    assert {(packet.format.is_original, packet.format.frame_size) for packet in packets} == {(True, (320, 240))}
    assert len(play(packets, tmp_path)) == len(packets)


def test_the_budget_lowers_the_rate_and_then_the_size(monkeypatch):
    """Each frame is made to seem as costly as a given share of the budget."""

    def run(cost_s):
        monkeypatch.setattr(jpeg_encoder, "time", clock := SimpleNamespace())
        clock.monotonic = itertools.count(0, 1 / 30).__next__
        clock.thread_time = itertools.count(0, cost_s).__next__
        return capture(BALL.replace(f"buffers={FRAMES}", "buffers=90").replace("30/1", "300/1") + "I420")[0]

    packets = run(jpeg_encoder.CORE_FRACTION / 15)
    assert {packet.format.caps for packet in packets} == {"image/jpeg,width=322,height=240"}
    assert 45 <= len(packets) <= 53
    assert len(packets) + sum(packet.left_out for packet in packets) >= 89
    assert "width=161,height=120" in {packet.format.caps[11:] for packet in run(jpeg_encoder.CORE_FRACTION / 8)}
