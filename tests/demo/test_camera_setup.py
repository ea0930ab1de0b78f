"""Setting up the demo's cameras from their pages, in a real browser."""

import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium
from drone_edge.centre import geodesy
from drone_edge.demo.flight import DURATION_S, MASTS, SIZE, PoleCamera
from drone_edge.demo.poles import run_poles
from tests.support.camera_page import drag, on_screen, open_camera, press
from tests.support.centre import console, fetch
from tests.support.media import wait_until
from tests.support.page import ALARM_HZ, DESKTOP, needs_chromium, new_page, wait_for_note

pytestmark = needs_chromium
WEST = PoleCamera("west-pole")
SKIPPED_S = 6.0  # of the flight, which then repeats


def place_of(position):
    east, north, up = geodesy.geodetic_to_enu(WEST.pose, position)
    angles = math.atan2(east, north), math.atan2(up, math.hypot(east, north))
    return np.divide(WEST.pose.pixel(*map(math.degrees, angles), SIZE), SIZE).tolist()


def test_the_masts_are_distant_and_stand_where_the_docs_say():
    pixels = np.asarray(WEST.render(100), int)
    text = (Path(__file__).parents[2] / "docs/camera-setup.md").read_text()
    for mast in MASTS:
        assert f"| {mast.latitude_deg:.4f}, {mast.longitude_deg:.4f} | {mast.altitude_m:.0f} |" in text
        assert math.hypot(*geodesy.geodetic_to_enu(WEST.pose, mast)) > 200
        x, y = np.multiply(place_of(mast), SIZE).astype(int)
        assert pixels[y + 2, x - 1 : x + 2, 2].min() < 120 < pixels[y - 2, x - 1 : x + 2, 2].min()


@pytest.mark.timeout(300)
def test_a_pose_is_solved_from_the_masts_and_a_mask_hides_the_flight_until_it_is_undone(broker, tmp_path):
    broker.start()
    listener, flight, stop = broker.listen(), SimpleNamespace(take_off_s=None), threading.Event()

    def flight_time_s():
        return (time.monotonic() - flight.take_off_s) % DURATION_S if flight.take_off_s else 100

    def alerts(pole):
        return [each for each in listener.json("alerts") if pole in each["source"]]

    with ExitStack() as stack:
        poles = stack.enter_context(ThreadPoolExecutor(1)).submit(run_poles, broker.url, tmp_path, stop, flight_time_s)
        stack.callback(poles.result)
        stack.callback(stop.set)
        url = stack.enter_context(console(broker.url, tmp_path / "console"))
        page = stack.enter_context(new_page(stack.enter_context(chromium()), **DESKTOP))
        open_camera(page, url, "west-pole")
        outcome = page.locator("#outcome")

        def setup():
            return json.load(fetch(f"{url}/api/camera/setup?node=demo/west-pole&camera=cam0"))

        press(page, "Pose")
        for mast in MASTS:
            page.mouse.click(*on_screen(page, place_of(mast)))
            page.locator("#points [name=position]").last.fill(f"{mast.latitude_deg}, {mast.longitude_deg}")
            page.locator("#points [name=altitude]").last.fill(f"{mast.altitude_m} m")
        page.reload()
        press(page, "Pose")
        press(page, "Solve")
        expect(page.locator("#residuals tbody tr")).to_have_count(len(MASTS))
        expect(page.locator("#camera circle.solved")).to_have_count(len(MASTS))
        assert not setup()["from_console"]
        press(page, "Apply this pose")
        expect(outcome).to_have_text("Applied.")
        solved = setup()["from_console"]["pose"]["value"]
        for key in "heading_deg", "tilt_deg", "roll_deg", "field_of_view_deg":
            assert solved[key] == pytest.approx(getattr(WEST.pose, key), abs=0.2)

        press(page, "Masks and zones")
        press(page, "Draw a mask")
        drag(page, (0.005, 0.005), (0.995, 0.62))
        expect(page.locator("#masked")).to_contain_text("not applied: 60.")
        press(page, "Apply")
        expect(outcome).to_have_text("Applied.")
        assert not listener.json("alerts")  # the masts raise none

        # The east pole has no mask. Its reports of tracks measure how long the west pole stays silent.
        def reports():
            return sum("east-pole" in each.topic and each.topic.endswith("/tracks") for each in listener.messages)

        flight.take_off_s = time.monotonic() - SKIPPED_S
        wait_until(lambda: alerts("east-pole"), 60)
        wait_for_note(page, ALARM_HZ)
        alerted = reports()
        wait_until(lambda: reports() > alerted + 15, 60)
        assert not alerts("west-pole")
        press(page, "Undo")
        expect(outcome).to_have_text("Undone.")
        first, *_ = wait_until(lambda: alerts("west-pole"), 60)
        assert first["data"]["bearing_error_deg"] == pytest.approx(solved["error_deg"], abs=0.1)
        expect(page.locator("#camera rect.alerted")).to_be_visible()
        expect(page.locator("#shapes li")).to_have_count(0)
