"""The console in a real browser."""

import csv
import io
import re
import sqlite3
import time
import zipfile
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium
from drone_edge.centre.console import announcer
from drone_edge.centre.console.incident_manager import SITE_INTERVAL_S
from drone_edge.centre.console.server import SiteOptions
from drone_edge.centre.notifications import notifier, read_targets
from drone_edge.core.image import ImageBuffer
from drone_edge.evidence.snapshots import snapshot
from tests.support.centre import console, event, fetch, health, sight
from tests.support.media import wait_until
from tests.support.page import (
    ALARM_HZ,
    DESKTOP,
    OUTAGE_HZ,
    PHONE,
    centres,
    needs_chromium,
    new_page,
    visit,
    wait_for_note,
)
from tests.support.receivers import Webhook

pytestmark = needs_chromium
JPEG = snapshot(ImageBuffer.from_array(np.full((1080, 1920, 3), 150, np.uint8)), (812, 203, 829, 212))
MARKUP = '<img src=x id="injected">'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser, **DESKTOP) as page:
        yield page


@pytest.fixture
def url(broker, tmp_path):
    broker.process = broker.start()
    with console(broker.url, tmp_path / "console") as url:
        yield url


@pytest.fixture
def send(broker, url):
    node = broker.listen("none")
    return lambda *messages: [node.publish(*message) for message in messages]


def sighted(node, number=1, **fields):
    """A new alert and its snapshot."""
    return event(number, node=node, **fields), (f"drone-edge/{node}/snapshots/t-{number}", JPEG)


def card_of(page, text, within="#cards"):
    return page.locator(f"{within} .card", has_text=text)


def test_the_page_tells_states_apart_and_shows_text_as_text(page, url, send, broker):
    visit(page, url)
    send(
        *(health(f"a/{name}") for name in ("calm", "gone", "west", "east")),
        health("a/hot", "degraded", [MARKUP]),
        health("a/dark", "blind"),
        ("drone-edge/a/gone/availability", "offline"),
        event(1, node="a/calm", test=True),
        event(2, node="a/calm", time_s=time.time() - 900, label=MARKUP, camera=MARKUP, zones=[MARKUP]),
        event(node="a/west", **sight((-150, 0, 0), (0, 260, 40))),
    )
    expect(page.locator("#drawing .ray")).to_have_count(1)
    expect(page.locator("ellipse.fix")).to_have_count(0)
    for name, x in (("west", -150), ("east", 150)):
        send(event(2, "update", node=f"a/{name}", track_id="t-1", **sight((x, 0, 0), (0, 260, 40))))
    expect(page.locator("#drawing .callout")).to_contain_text("height 40 m")
    expect(page.locator(".tile .state")).to_have_text(["offline", "blind", "degraded", "alerting", "alerting", "quiet"])
    expect(cards := page.locator("#cards .card")).to_have_count(3)
    for card, tags in zip(cards.all(), [["In view"], ["In view", "Test"], ["No news for 15 min", "Late"]], strict=True):
        expect(card.locator(".tag:visible")).to_have_text(tags)
    assert (page.locator("#injected").count(), page.get_by_text(MARKUP).count()) == (0, 3)

    # After the drone has gone, its last position stays for the patrol.
    drone = card_of(page, "a/west")
    drone.get_by_role("button", name="Acknowledge").click()
    send(*(event(3, "end", node=f"a/{name}", track_id="t-1") for name in ("west", "east")))
    expect(drone.locator(".place")).to_contain_text("s ago: 300 m north-")
    expect(page.locator("#drawing .callout")).to_contain_text("s ago")
    drone.get_by_role("button", name="Copy").click()
    assert page.evaluate("getSelection().toString()") == "51.47234, -0.45000"
    drone.get_by_role("button", name="False alarm").click()
    expect(page.locator("ellipse.fix")).to_have_count(0)
    expect(drone.locator(".verdicts span")).to_have_text(["Acknowledged", "Called a false alarm"])
    broker.process.kill()
    expect(page.locator("#fault")).to_contain_text("cannot receive alerts")


def test_a_verdict_lands_on_the_card_that_was_pointed_at(page, url, send):
    visit(page, url)
    send(*sighted("a/first"))
    card_of(page, "a/first").get_by_role("button", name="False alarm").hover()
    for count, node in enumerate(["b/second", "c/third", "d/fourth"], 2):
        send(*sighted(node))
        expect(page.locator("#cards .card")).to_have_count(count)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#cards .false_alarm")).to_contain_text("a/first")
    expect(page.locator("#cards .false_alarm .phase")).not_to_have_css("background-color", "rgb(255, 97, 97)")

    page.locator("#unseen").press("Enter")  # the last cards came out of sight
    expect(card_of(page, "d/fourth").locator(".what")).to_be_in_viewport()
    card_of(page, "d/fourth").get_by_role("button", name="Acknowledge").press("Enter")
    expect(card_of(page, "d/fourth").get_by_role("button", name="Undo")).to_be_focused()

    page.get_by_text("Acknowledge all").dblclick()
    page.wait_for_timeout(700)
    expect(page.locator("#waiting")).to_have_text("2")
    page.get_by_text("Click again to confirm").click()
    expect(page.locator("#waiting")).to_be_hidden()
    page.get_by_text("Undo all 2").click()
    expect(page.locator("#waiting")).to_have_text("2")


def test_on_a_phone_a_card_that_has_just_moved_takes_no_tap(browser, url, send):
    with new_page(browser, **PHONE) as page:
        visit(page, url)
        send(*sighted("a/first", **sight((0, 0, 0), (0, 100, 10))))
        expect(page.locator("#cards .close-up")).to_have_js_property("width", 256)
        expect(page.locator("#cards .close-up")).to_have_js_property("height", 256)
        button = page.get_by_role("button", name="False alarm").bounding_box()
        page.evaluate("performance.now = ((now) => () => now)(performance.now())")  # the tap must come at once
        send(*sighted("a/second"))
        expect(page.locator("#cards .card")).to_contain_text(["a/second", "a/first"])
        page.touchscreen.tap(button["x"] + 9, button["y"] + 9)
        expect(page.locator("#toast")).to_contain_text("has just moved")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        card_of(page, "a/first").locator(".snapshot").tap()
        assert page.locator("#viewer canvas").first.bounding_box()["width"] == 360
        page.locator("#viewer").tap()
        (plan := page.locator("#plan svg")).scroll_into_view_if_needed()
        (before,) = centres(page, "#drawing .ray")
        start = plan.bounding_box()
        touch = page.context.new_cdp_session(page)
        for kind, moved_px in ("touchStart", 0), *(("touchMove", px) for px in range(20, 201, 20)):
            point = {"x": start["x"] + 40 + moved_px, "y": start["y"] + 100}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        page.evaluate("new Promise(requestAnimationFrame)")
        (after,) = centres(page, "#drawing .ray")
        assert after - before == pytest.approx((200, 0), abs=2)
        assert page.locator("#waiting").text_content() == "2"


def test_losing_sight_is_an_alarm_of_its_own(page, url, send):
    visit(page, url)
    send(health("a/pole"), event(node="a/pole", **sight((0, 0, 0), (0, 100, 10))))
    page.get_by_role("button", name="Acknowledge", exact=True).click()
    expect(page.locator("#calm")).to_have_text("Nothing awaits you.")
    send(("drone-edge/a/pole/availability", "offline"))
    expect(page.locator("#cards .phase")).to_contain_text("No news for", timeout=20_000)
    expect(page.locator("#cards .bearing")).to_contain_text("Last bearing")
    expect(page.locator("#drawing .ray.old")).to_have_count(1)
    expect(page.locator("#outage")).to_contain_text("Sight lost: a/pole is offline")
    expect(page.locator("#calm")).to_be_hidden()
    wait_for_note(page, OUTAGE_HZ)
    page.get_by_role("button", name="Silence").click()
    expect(page.locator("#outage")).to_be_hidden()
    page.get_by_role("link", name="Site").click()
    expect(page.locator("#site-log")).to_contain_text("Loss of sight acknowledged: a/pole")


def test_history_follows_keeps_its_filters_and_exports_them(page, broker, tmp_path):
    broker.start()
    node, failures = broker.listen("none"), [1]
    with console(broker.url, tmp_path / "console") as url:
        page.route("**/snapshots/*", lambda route: route.abort() if failures and failures.pop() else route.continue_())
        visit(page, f"{url}/#history-view")
        for message in *sighted("a/north-1", zones=["apron"]), *sighted("a/north-10"):
            node.publish(*message)
        node.publish(*event(2, "update", node="a/north-1", track_id="t-1", zones=["runway"]))
        expect(page.locator("#found .scene[data-shown]")).to_have_count(2)
        page.locator("[name=node]").select_option("a/north-1")
        page.reload()
        expect(page.locator("#found .where")).to_have_text(["a/north-1 · cam0 · runway"])
        page.get_by_role("button", name="False alarm").click()
        expect(page.locator("#found .verdicts")).to_contain_text("Called a false alarm")
        with page.expect_download() as table:
            page.get_by_text("Export CSV").click()
        rows = csv.DictReader(io.StringIO(table.value.path().read_text("utf-8-sig")))
        assert [row["node"] for row in rows] == ["a/north-1"] * 2
        with page.expect_download() as archive:
            page.get_by_text("Export hard negatives").click()
        assert len(zipfile.ZipFile(archive.value.path()).namelist()) == 3

        page.locator("#found").get_by_role("link", name="Open").click()
        expect(page.locator("#timeline span")).to_contain_text(
            ["zone apron", "Left the zone apron", "Entered the zone runway"]
        )
        page.get_by_role("button", name="Hold back").click()
        expect(page.locator("#incident-log span")).to_have_text(["Called a false alarm", "Held back from deletion"])
        page.go_back()
        page.get_by_label("Verdict").select_option("waiting")
        page.get_by_text("Export hard negatives").click()
        expect(page.locator("#toast")).to_contain_text("finds no false alarm")
    page.get_by_text("Export CSV").click()
    expect(page.locator("#toast")).to_contain_text("the console does not answer")


def test_an_authorised_flight_is_silent_and_logging_out_ends_every_tab(page, broker, tmp_path, monkeypatch):
    monkeypatch.setattr(announcer, "NOTICE_WAIT_S", 0.0)
    monkeypatch.setattr(notifier, "FIRST_RETRY_S", 0.1)
    broker.start()
    (users := tmp_path / "users").write_text("Zoë: correct horse")
    node, webhook = broker.listen("none"), Webhook()
    options = SiteOptions(targets=read_targets([webhook.url], []))
    with console(broker.url, tmp_path / "console", options, users=users) as url:
        page.goto(url)
        page.get_by_label("Name").fill("Zoë")
        for password, place, text in (("wrong", "#problem", "Wrong name"), ("correct horse", "#operator", "Zoë")):
            page.get_by_label("Password").fill(password)
            page.get_by_role("button").click()
            expect(page.locator(place)).to_contain_text(text)
        node.publish(*health("a/pole"))
        expect(page.locator("#tally")).to_have_text("1 quiet")
        page.get_by_role("link", name="Site").click()
        page.get_by_role("button", name="Send a test").click()
        expect(page.locator("#notify-banner")).to_contain_text("Notifications are failing")

        with webhook:
            page.get_by_role("button", name="Start a quiet period").click()
            page.get_by_label("Reason").fill(MARKUP)
            with page.expect_response("**/api/quiets"):
                page.get_by_role("button", name="Start", exact=True).click()
            node.publish(*event(1, node="a/pole"))
            node.publish(*event(2, "end", node="a/pole", track_id="t-1"))
            expect(page.locator("#quiet-banner")).to_contain_text(f"{MARKUP} (Zoë)")
            page.get_by_role("link", name="History").click()
            expect(page.locator("#found .verdicts")).to_contain_text(f"Authorised by Zoë: all of a: {MARKUP}")
            with closing(sqlite3.connect(tmp_path / "console/history.sqlite")) as db, db:
                db.execute("UPDATE quiets SET until_s = ?", [time.time() + 0.5])  # the test cannot wait for an hour
            expect(page.locator("#quiet-banner")).to_be_hidden()
            page.wait_for_timeout(1000 * SITE_INTERVAL_S)
            assert page.evaluate("notes") == []

            node.publish(*event(3, node="a/pole"))
            wait_for_note(page, ALARM_HZ)
            expect(page.locator("#found .card")).to_have_class([re.compile("waiting"), re.compile("authorised")])
            wait_until(lambda: len(webhook.messages) == 2, 40)
            assert sorted(each["title"] for each in webhook.messages) == ["Alarm: drone at a", "Test from drone-edge"]
            assert any("Incident 2," in each["message"] for each in webhook.messages)

        visit(second := page.context.new_page(), url)
        (cookie,) = page.context.cookies()
        page.get_by_text("Log out").click()
        for each in page, second:
            expect(each.get_by_label("Password")).to_be_visible()
        assert fetch(f"{url}/api/history", Cookie=f"{cookie['name']}={cookie['value']}").status == 401
