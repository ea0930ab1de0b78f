"""The console in a real browser."""

import csv
import io
import signal
import time
import zipfile
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from benchmarks.browser import CHROMIUM, chromium
from drone_edge.demo.mosquitto import free_port
from tests.support.centre import console, event, fetch, health, sight
from tests.support.command import COMMAND, drone_edge, started
from tests.support.media import square_video
from tests.support.models import bright_box_model

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=60_000)

COUNT_NOTES = """
window.notes = [];
const start = OscillatorNode.prototype.start;
OscillatorNode.prototype.start = function (when) { notes.push(this.frequency.value); start.call(this, when); };
"""
POSE = "latitude_deg = 52\nlongitude_deg = 5\naltitude_m = 4\nheading_deg = 110\ntilt_deg = 10\nfield_of_view_deg = 30"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.add_init_script(COUNT_NOTES)
        yield page
    assert not errors


def visit(page, url):
    page.goto(url)
    expect(page.locator("#contact")).to_have_text("Connected")


def test_from_video_to_acknowledgement_and_through_a_crash(page, broker, tmp_path):
    broker.start()
    bright_box_model().save(model := tmp_path / "bright.onnx")
    (config := tmp_path / "node.toml").write_text(f"[cameras.cam0.pose]\n{POSE}")
    video, port = square_video(tmp_path / "flight.webm"), free_port()
    cards, url = page.locator("#cards .card"), f"http://127.0.0.1:{port}"

    @contextmanager
    def running():
        with started(COMMAND, "console", "--broker", broker.url, "--port", str(port)) as process:
            assert url in process.stdout.readline()
            yield process

    def fly():
        options = "--broker", broker.url, "--model", model, "--config", config, "--site", "a", "--node", "pole"
        result = drone_edge("run", "--camera", video, *options)
        assert result.returncode == 0, result.stderr
        return len(result.stdout.splitlines())

    with running():
        visit(page, url)
        page.click("h1")  # a browser makes no sound until it is touched
        raised = fly()
        expect(cards).to_contain_text(["a/pole · cam0"])
        expect(cards.locator(".bearing")).to_contain_text("Bearing 10")
        expect(cards.locator("img")).to_have_js_property("naturalWidth", 320 + 256)
        assert 1175 in page.evaluate("notes")
        cards.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#calm")).to_contain_text("No alerts")
    expect(page.locator("#fault")).to_contain_text("No contact with the console")
    expect(page.locator(".tile .state")).to_have_text("unknown")
    raised += fly()

    with running() as process:
        expect(page.locator("#fault")).to_be_hidden()
        expect(cards.locator("img")).to_be_visible()
        cards.get_by_role("button", name="False alarm").click()
        page.get_by_role("link", name="History").click()
        expect(page.locator("#found .verdict")).to_contain_text(["False alarm", "Acknowledged"])
        with page.expect_download() as table:
            page.get_by_text("Export CSV").click()
        rows = csv.DictReader(io.StringIO(table.value.path().read_text("utf-8-sig")))
        assert sorted(int(row["sequence"]) for row in rows) == list(range(1, raised + 1))
        with page.expect_download() as archive:
            page.get_by_text("Export hard negatives").click()
        assert len(zipfile.ZipFile(archive.value.path()).namelist()) == 3
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), "Traceback" in process.stderr.read()) == (0, False)


def test_the_page_tells_states_apart_and_shows_text_as_text(page, broker, tmp_path):
    process = broker.start()
    node, markup = broker.listen("none"), '<img src=x id="injected">'
    with console(broker.url, tmp_path / "console") as url:
        visit(page, url)
        for message in (
            *(health(f"a/{name}") for name in ("calm", "gone", "west", "east")),
            health("a/hot", "degraded", [markup]),
            health("a/dark", "blind"),
            ("drone-edge/a/gone/availability", "offline"),
            event(1, node="a/calm", test=True),
            event(2, node="a/calm", time_s=time.time() - 900, label=markup, camera=markup, zones=[markup]),
            event(node="a/west", **sight((-150, 0, 0), (0, 260, 40))),
        ):
            node.publish(*message)
        expect(page.locator("#drawing .ray")).to_have_count(1)
        expect(page.locator("ellipse.fix")).to_have_count(0)
        for name, x in (("west", -150), ("east", 150)):
            node.publish(*event(2, node=f"a/{name}", track_id="t-1", **sight((x, 0, 0), (0, 260, 40))))
        expect(page.locator("#drawing .callout")).to_contain_text("height 40 m")
        expect(page.locator(".tile .state")).to_have_text(
            ["offline", "blind", "degraded", "alerting", "alerting", "quiet"]
        )
        tags = [card.locator(".tag:visible").all_text_contents() for card in page.locator("#cards .card").all()]
        assert tags == [["In view"], ["In view"], ["In view", "Test"], ["No news", "Late"]]
        assert (page.locator("#injected").count(), page.get_by_text(markup).count()) == (0, 3)

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_text("Acknowledge all").dblclick()
        expect(page.locator("#waiting")).to_be_hidden()
        page.get_by_role("button", name="Undo").first.click()
        expect(page.locator("#waiting")).to_have_text("1")
        page.get_by_role("link", name="History").click()
        page.get_by_label("Search").fill("A/WEST")
        expect(page.locator("#found .fix")).to_contain_text(["51.472"])
        expect(page.locator("#found .card")).to_have_count(1)
        process.kill()
        expect(page.locator("#fault")).to_contain_text("cannot receive alerts")


def test_logging_in_and_out(page, broker, tmp_path):
    broker.start()
    (users := tmp_path / "users").write_text("Zoë: correct horse")
    with console(broker.url, tmp_path / "console", users=users) as url:
        page.goto(url)
        page.get_by_label("Name").fill("Zoë")
        for password, place, text in (("wrong", "#problem", "Wrong name"), ("correct horse", "#contact", "Connected")):
            page.get_by_label("Password").fill(password)
            page.get_by_role("button").click()
            expect(page.locator(place)).to_contain_text(text)
        broker.listen("none").publish(*event())
        page.get_by_role("button", name="Acknowledge", exact=True).click()
        expect(page.locator("#cards .verdict")).to_contain_text("Acknowledged by Zoë")
        page.get_by_text("Log out").click()
        expect(page.get_by_label("Password")).to_be_visible()
        assert fetch(f"{url}/api/history").status == 401
