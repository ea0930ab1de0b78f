import traceback

import pytest

from drone_edge.camera import gst, v4l2
from drone_edge.camera.source import Source
from drone_edge.config.settings import Settings
from drone_edge.core.errors import InputError
from drone_edge.service.sources import camera_sources

YUYV, JPEG = "video/x-raw,format=YUY2", "image/jpeg"
HD, VGA = "width=1920,height=1080", "width=640,height=480"
DEEP, UYVY = "video/x-raw,format=GRAY16_LE", "video/x-raw,format=UYVY"
BAYER = f"video/x-bayer,format=rggb,{HD},framerate=30/1"


def launches(caps):
    return v4l2.launches_for(v4l2.modes_in(gst.Gst.Caps.from_string(caps)), "video1")


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        (f"{JPEG},{HD},framerate={{60/1,30/1,15/1}}", f"{JPEG},{HD},framerate=30/1 ! jpegdec"),
        (
            f"{YUYV},{HD},framerate=5/1; {YUYV},{VGA},framerate=30/1; {JPEG},{HD},framerate=30/1",
            f"{JPEG},{HD},framerate=30/1 ! jpegdec",
        ),
        (f"{JPEG},{HD},framerate=30/1; {YUYV},{HD},framerate=30/1", f"{YUYV},{HD},framerate=30/1"),
        (f"{YUYV},{VGA},framerate=60/1; {YUYV},{HD},framerate=25/1", f"{YUYV},{HD},framerate=25/1"),
        (
            f"{DEEP},width=160,height={{120,122}},framerate=9/1; {UYVY},width=160,height=120,framerate=9/1",
            f"{DEEP},width=160,height=120,framerate=9/1",
        ),
        (
            f"{DEEP},width=160,height=122,framerate=9/1; {UYVY},width=160,height=120,framerate=9/1",
            f"{UYVY},width=160,height=120,framerate=9/1",
        ),
        (f"{YUYV},width=[32,16384],height=[32,16384],framerate=[1/1,90/1]", f"{YUYV},{HD},framerate=30/1"),
    ],
)
def test_the_best_mode_is_chosen(monkeypatch, offered, chosen):
    monkeypatch.setattr(gst, "has_element", lambda name: False)
    assert launches(offered) == [f"v4l2src name=source ! {chosen}"]


def test_without_nvidia_elements_a_raw_sensor_is_refused_with_its_modes(monkeypatch):
    monkeypatch.setattr(gst, "has_element", lambda name: False)
    with pytest.raises(InputError, match="it offers rggb 1920x1080 at 30 fps"):
        launches(BAYER)
    with pytest.raises(InputError, match="needs a Jetson's nvarguscamerasrc"):
        Source.parse("csi://0").launches()


def test_nvidia_elements_come_first_where_they_exist(monkeypatch):
    monkeypatch.setattr(gst, "has_element", lambda name: True)
    assert launches(BAYER) == Source.parse("csi://1").launches()
    assert launches(BAYER)[0].startswith("nvarguscamerasrc sensor-id=1 ")
    hardware, software = launches(f"{JPEG},{HD},framerate=30/1")
    assert hardware.endswith("nvv4l2decoder mjpeg=1")
    assert software.endswith("jpegdec")


@pytest.mark.parametrize(
    ("typed", "password"), [("p%40ss%3Aw%2F%23%3F%2523%20!", "p@ss:w/#?%23 !"), ("p@ss:w/#?",) * 2]
)
def test_a_password_arrives_exactly_and_is_never_shown(typed, password):
    source = Source.parse(f"rtsp://ops.cam:{typed}@camera:554/main?token=x")
    assert source.properties() == {
        "location": "rtsp://camera:554/main?token=x",
        "user-id": "ops.cam",
        "user-pw": password,
    }
    assert (str(source), repr(source)) == ("rtsp://camera:554", "Source(kind='rtsp')")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("/dev/v4l/by-id/usb-x", "v4l2"),
        ("/dev/video3", "v4l2"),
        ("a ! b.mp4", "file"),
        ("gst:rtspsrc location=rtsp://x", "gst"),
    ],
)
def test_kinds(text, kind):
    assert Source.parse(text).kind == kind


@pytest.mark.parametrize(
    "text",
    [
        "rtsp:/ops.cam:MARKER@camera",
        "ops.cam:MARKER@camera/?next=http://x",
        "gst:rtspsrc rtsp://ops.cam:MARKER@camera ! nonesuch",
        "gst:nonesuch://ops.cam:MARKER@camera",
        "gst:rtspsrc latency=rtsp://ops.cam:MARKER@camera",
    ],
)
def test_a_mistyped_source_is_refused_without_its_password(text):
    with pytest.raises(InputError) as refusal:
        camera_sources(Settings(camera=[text]))
    assert "MARKER" not in "".join(traceback.format_exception(refusal.value))
