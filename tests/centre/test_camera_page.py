"""A camera's page in a real browser, on a real node."""

import json
import re
from datetime import datetime, timezone

import numpy as np
import pytest
from playwright.sync_api import expect

from drone_edge.centre.console import camera_client
from drone_edge.centre.sun import sun_direction
from drone_edge.core.pose import Pose
from tests.centre.test_page import MARKUP, browser, page  # noqa: F401
from tests.service.conftest import node  # noqa: F401
from tests.support.camera_page import drag, drag_finger, on_screen, open_camera, press
from tests.support.centre import console, fetch, health
from tests.support.media import live_pattern
from tests.support.page import PHONE, needs_chromium, new_page, visit
from tests.support.remote import LEFT, POSE

# ruff: noqa: F811
pytestmark = needs_chromium
SIZE = 320, 180
HIDE_AND_NOTE_REQUESTS = """() => {
  Object.defineProperty(document, "hidden", { value: true, configurable: true });
  const original = fetch;
  window.asked = [];
  window.fetch = (path, options) => (path.includes("camera") && asked.push(path), original(path, options));
}"""


@pytest.fixture
def start(node, tmp_path):
    def start(name="north", remote="setup"):
        source = live_pattern("snow", SIZE, fps=10)
        options = {"site": "a", "node": name, "remote": remote, "clips_mb": 0, "state_dir": tmp_path / name}
        return node(source, **options)

    return start


@pytest.fixture
def url(node, broker, tmp_path):
    with console(broker.url, tmp_path / "console") as url:
        yield url


def call(url, name, body=None):
    response = fetch(f"{url}/api/camera/{name}?node=a/north&camera=cam0", body)
    return response.status if body else json.load(response)


def test_a_finger_draws_moves_and_renames_on_a_phone(browser, start, url):
    start()
    with new_page(browser, **PHONE) as phone:
        open_camera(phone, url, "north")
        press(phone, "Draw a zone")
        for place in (0.2, 0.2), (0.8, 0.2), (0.5, 0.8), (0.2, 0.2):
            phone.touchscreen.tap(*on_screen(phone, place))
        drag_finger(phone, (0.5, 0.8), (0.7, 0.9))
        phone.get_by_label("The zone's name").fill(MARKUP)
        press(phone, "Draw a mask")
        drag_finger(phone, (0.1, 0.5), (0.3, 0.9))
        press(phone, "Apply")
        expect(phone.locator("#outcome")).to_have_text("Applied.")
        values = call(url, "setup")["values"]
        assert np.allclose(values["zones"][MARKUP], [(0.2, 0.2), (0.8, 0.2), (0.7, 0.9)], atol=0.01)
        assert np.allclose(values["masks"], [[(0.1, 0.5), (0.3, 0.5), (0.3, 0.9), (0.1, 0.9)]], atol=0.01)
        press(phone, "Config")
        expect(phone.locator("#origins span")).to_contain_text(["console is", "console is", "config file is"])
        expect(phone.locator("#camera-toml")).to_contain_text("<img src=x")
        assert phone.locator("#injected").count() == 0
        assert phone.evaluate("document.documentElement.scrollWidth") == 360
        phone.get_by_role("button", name="Use the file's").first.click()
        expect(phone.locator("#origins span")).to_contain_text(["config file is", "console is", "config file is"])


def test_the_page_tells_of_another_person_and_of_a_silent_node(page, start, url, monkeypatch):
    running = start()
    page.clock.install()
    open_camera(page, url, "north")
    press(page, "Draw a mask")
    drag(page, (0.5, 0.5), (0.9, 0.9))
    assert call(url, "change", {"revision": call(url, "setup")["revision"], "values": {"masks": [LEFT]}}) == 204
    expect(page.locator("#shapes-problem")).to_contain_text("changed while you were editing")
    expect(page.locator("#apply-shapes")).to_be_disabled()
    press(page, "Keep my edits")

    # The node takes the change, but the answer is lost.
    page.route("**/camera/change?*", lambda route: (route.fetch(), route.abort()))
    press(page, "Apply")
    expect(page.locator("#outcome")).to_contain_text("unknown")
    expect(page.locator("#masked")).to_have_text(re.compile(r"^1[56]\.\d% of the view is masked\.$"))

    page.evaluate(HIDE_AND_NOTE_REQUESTS)
    for _ in range(3):
        page.clock.fast_forward(10_000)
    monkeypatch.setattr(camera_client, "TIMEOUT_S", 0.2)
    running.stop()
    running.outcome.result()
    assert page.evaluate("asked") == []
    page.evaluate("delete document.hidden")
    expect(page.locator("#picture-age")).to_have_text(re.compile(r"This picture is [3-9]\d s old"))
    expect(page.locator("#camera-notice")).to_have_text("The node does not answer. Its state is stopped.")
    expect(page.locator("#undo-change")).to_be_disabled()


def test_the_page_says_how_to_turn_on_what_is_missing(page, start, url, monkeypatch):
    start("shut", "off")
    start("shown", "view").listener.publish(*health("a/old"))
    notice = page.locator("#camera-notice")
    open_camera(page, url, "shown")
    expect(notice).to_contain_text('This node takes no change. To turn that on, set remote = "setup"')
    visit(page, f"{url}/#camera-view?node=a/shut&camera=cam0")
    expect(notice).to_contain_text('no picture and takes no change. To turn that on, set remote = "setup"')
    expect(page.locator("#focus")).to_be_hidden()
    monkeypatch.setattr(camera_client, "TIMEOUT_S", 0.2)
    visit(page, f"{url}/#camera-view?node=a/old&camera=cam0")
    expect(notice).to_contain_text("older release")


def test_the_sun_gives_a_pose_from_the_times_of_the_pictures(page, start, url):
    pose, picture = Pose(**POSE | {"heading_deg": 180, "tilt_deg": 25}), {"clock_synced": False}
    start()
    page.route("**/still?*", lambda route: route.fulfill(json=route.fetch().json() | picture))
    open_camera(page, url, "north")
    press(page, "Pose")
    page.select_option("#point-kind", "sun")
    page.mouse.click(*on_screen(page, (0.5, 0.5)))
    expect(page.locator("#toast")).to_contain_text("clock is not synchronised")
    for hour in 10, 11, 12:
        time = datetime(2026, 3, 20, hour, 15, tzinfo=timezone.utc)
        picture.update(clock_synced=True, time_s=time.timestamp(), sharpness=hour)
        expect(page.locator("#sharpness")).to_contain_text(f"Sharpness {hour},")
        page.mouse.click(*on_screen(page, np.divide(pose.pixel(*sun_direction(pose, time), SIZE), SIZE).tolist()))
    page.locator("#camera-position [name=altitude]").fill("30")
    for text, finding in ("56,7", "The camera: cannot read"), ("56,7 12,8", "Only the sun was used"):
        page.locator("#camera-position [name=position]").fill(text)
        press(page, "Solve")
        expect(page.locator("#findings")).to_contain_text(re.compile(finding))
    heading = page.locator("#pose-result tr", has_text="Heading").locator("td").last
    assert float(heading.inner_text()[:-1]) == pytest.approx(180, abs=0.3)

    with page.expect_request("**/still?*region=*") as zoomed:
        press(page, "Zoom in")
    assert "region=80%2C" in zoomed.value.url
    page.unroute_all(behavior="ignoreErrors")  # a request may still be open when the console stops
