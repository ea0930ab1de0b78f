"""The whole node, with a camera that the test draws."""

import io
import socket
import threading
from contextlib import contextmanager
from typing import Literal, get_args

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from drone_edge.camera.sight import check, frozen, usual_view
from drone_edge.contract import View
from drone_edge.core.detections import Detections
from drone_edge.demo.mosquitto import HOST, free_port
from drone_edge.inference.detector import Detector
from drone_edge.service import camera_health
from drone_edge.service.camera_health import MIN_FPS
from drone_edge.tracking import tracker
from tests.support.command import drone_edge
from tests.support.media import live_pattern, wait_until
from tests.support.views import filmed, town, veiled

RELEASED_SIGHT = TypeAdapter(Literal["ok", "starting", "no frames", "frozen", "black", "washed out"])
POSE = {
    "latitude_deg": 1,
    "longitude_deg": 2,
    "altitude_m": 3,
    "heading_deg": 40,
    "tilt_deg": 5,
    "field_of_view_deg": 60,
}
DIM_TOWN = 0.45 * town()


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for name, seconds in {
        "VIEW_EVERY_S": 0.1,
        "FIRST_VIEWS_EVERY_S": 0.1,
        "BAD_VIEW_S": 0.3,
        "MIN_RECENT_S": 0.3,
    }.items():
        monkeypatch.setattr(check, name, seconds)
    monkeypatch.setattr(usual_view, "MIN_RECENT_S", 0.3)


@contextmanager
def streaming(draw, fps=20):
    """Yields the source of a live camera. `draw` gives each frame by its number."""
    port, stop = free_port(socket.SOCK_DGRAM), threading.Event()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in range(10**6):
                Image.fromarray(draw(number)).save(jpeg := io.BytesIO(), "JPEG", quality=85)
                sender.sendto(jpeg.getbuffer(), (HOST, port))
                if stop.wait(1 / fps):
                    return

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield f"gst:udpsrc address={HOST} port={port} caps=image/jpeg,framerate={fps}/1 ! jpegdec"
    finally:
        stop.set()
        sender.join()


def with_drone(pixels):
    pixels[64:80, 160:176] = 255
    return pixels


def view_is(running, view):
    return running.wait_for_health(lambda health: health["cameras"]["cam0"]["view"] == view)


def test_a_bag_and_a_knock_are_reported_across_a_restart_until_the_view_is_accepted(node, tmp_path):
    scene = [DIM_TOWN]
    with streaming(
        lambda number: with_drone(filmed(scene[0], number)) if len(scene) > 1 else filmed(scene[0], number)
    ) as source:
        first = node(source, cameras={"cam0": {"pose": POSE, "zones": {"all": [[0, 0], [1, 0], [1, 1], [0, 1]]}}})
        assert view_is(first, "ok")["cameras"]["cam0"]["smallest_drone_px"] < 3
        wait_until(lambda: sum(timing.stage == "frame" for timing in first.timings) > 30)
        scene[0] = veiled(DIM_TOWN, 48)
        health = view_is(first, "covered")
        assert (health["status"], health["causes"]) == ("blind", ["cam0: the lens is covered or painted"])
        first.stop()
        first.outcome.result()

        scene[0] = np.roll(DIM_TOWN, 30, 1)
        second = node(source, cameras={"cam0": {"pose": POSE, "zones": {"all": [[0, 0], [1, 0], [1, 1], [0, 1]]}}})
        view_is(second, "moved")
        scene.append("a drone")
        unaimed = wait_until(lambda: second.listener.json("alerts"))[0]["data"]
        assert (unaimed["azimuth_deg"], unaimed["camera_position"], unaimed["zones"]) == (None, None, [])
        assert drone_edge("accept-view", "gate", "--state-dir", tmp_path / "state").returncode == 2
        assert drone_edge("accept-view", "cam0", "--state-dir", tmp_path / "state").returncode == 0
        view_is(second, "ok")
        wait_until(lambda: second.listener.json("tracks")[-1]["tracks"][0]["azimuth_deg"])
    for health in second.listener.json("health"):
        RELEASED_SIGHT.validate_python(health["cameras"]["cam0"]["sight"])


def test_an_alert_ends_when_the_picture_freezes_under_its_clock_and_begins_again_after(node, monkeypatch):
    monkeypatch.setattr(frozen, "FROZEN_S", 0.5)
    monkeypatch.setattr(frozen, "FROZEN_UNDER_CAPTION_S", 1)
    is_frozen = threading.Event()

    def draw(number):
        pixels = with_drone(filmed(DIM_TOWN, 0 if is_frozen.is_set() else number))
        pixels[:8, :80] = np.random.default_rng(number).integers(0, 150, (8, 80, 1))
        return pixels

    def kinds():
        return [kind for event in running.listener.json("alerts") if (kind := event["type"][-3:]) in ("new", "end")]

    with streaming(draw) as source:
        running = node(source)
        wait_until(lambda: kinds() == ["new"])
        is_frozen.set()
        view_is(running, "frozen")
        wait_until(lambda: kinds() == ["new", "end"])
        is_frozen.clear()
        wait_until(lambda: kinds() == ["new", "end", "new"])


@pytest.mark.parametrize(
    ("codec", "view"),
    [("", "frozen"), ("! openh264enc", "ok"), ("! openh264enc ! avdec_h264", "ok")],
    ids=["raw", "encoded", "decoded by the source"],
)
def test_a_flat_sky_may_repeat_for_longer_from_a_local_camera_that_encodes(node, monkeypatch, codec, view):
    monkeypatch.setattr(frozen, "FROZEN_S", 0.5)
    monkeypatch.setattr(frozen, "FROZEN_FEATURELESS_S", 600)
    running = node(f"{live_pattern('solid-color foreground-color=0xff303030')} {codec}")
    wait_until(lambda: running.timings and running.timings[-1].captured_s - running.timings[0].captured_s > 4)
    running.stop()
    running.outcome.result()
    assert running.listener.json("health")[-1]["cameras"]["cam0"]["view"] == view


def test_a_camera_that_is_looked_at_too_seldom_is_degraded_with_its_rate(node, monkeypatch):
    monkeypatch.setattr(camera_health, "_RATE_S", 1.2)
    monkeypatch.setattr(camera_health, "MIN_FPS", MIN_FPS)
    with streaming(lambda number: filmed(DIM_TOWN, number), fps=3) as source:
        health = node(source).wait_for_health(
            lambda health: health["status"] == "degraded" and "only" in str(health["causes"])
        )
    assert health["causes"][0][:29] == "cam0: it is looked at only 3 "


@pytest.mark.parametrize(("times_s", "fps"), [((0, 8, 16, 24), 0.125), ((0, 0.1, 0.2, 0.3, 60), None)])
def test_a_very_low_rate_is_named_and_one_outage_is_not(times_s, fps):
    assert camera_health._low_fps(tuple(camera_health._FrameTimes(time_s, 0, 0) for time_s in times_s)) == fps


def test_health_says_that_the_tracker_is_full(node, monkeypatch):
    rows = np.float32([[40 * number, 20, 40 * number + 9, 29, 0.9, 0] for number in range(4)])
    monkeypatch.setattr(Detector, "collect", lambda *_: Detections(rows))
    monkeypatch.setattr(tracker, "MAX_TRACKS", 3)
    health = node(live_pattern("snow")).wait_for_health(lambda health: "tracked" in str(health["causes"]))
    assert health["status"] == "degraded"
    assert "cam0: more objects than can be tracked, so the least likely are dropped" in health["causes"]


@pytest.mark.parametrize("view", sorted(set(get_args(View)) - {"ok"}))
def test_each_fault_has_a_cause_and_a_sight_that_a_released_centre_reads(view):
    sight, cause = camera_health._FAULTS[view]
    assert RELEASED_SIGHT.validate_python(sight) != "ok"
    assert cause
