"""The demo's flight, from two real nodes through the real console to a browser, a webhook and a mail server."""

import base64
import math
import signal
import subprocess
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium
from drone_edge.demo.flight import DURATION_S
from drone_edge.demo.mosquitto import free_port
from drone_edge.demo.poles import run_poles
from tests.support.command import COMMAND, started
from tests.support.media import wait_until
from tests.support.page import ALARM_HZ, DESKTOP, PHONE, needs_chromium, new_page, visit, wait_for_note
from tests.support.receivers import MailServer, Webhook

pytestmark = needs_chromium
PLAY_FROM_THE_HOVER = """async (video) => {
  while (!video.duration) await new Promise(requestAnimationFrame);
  const fromS = video.currentTime = video.duration / 2;
  await video.play();
  while (video.currentTime < fromS + 0.3) await new Promise(requestAnimationFrame);
  video.pause();
  return [video.videoWidth, video.duration];
}"""


@contextmanager
def poles(broker, folder):
    """Yields a function that starts the flight."""
    stop, take_offs_s = threading.Event(), [math.inf]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_poles, broker.url, folder, stop, lambda: time.monotonic() - take_offs_s[-1])
        try:
            yield lambda: take_offs_s.append(time.monotonic())
        finally:
            stop.set()
            running.result()


@pytest.mark.timeout(300)
def test_the_flight_is_one_incident_from_alarm_to_export(broker, tmp_path):
    broker.start()
    webhook, mail, port = Webhook(), MailServer(), free_port()
    url = f"http://127.0.0.1:{port}"

    @contextmanager
    def console():
        options = "--broker", broker.url, "--port", str(port), "--notify", webhook.url, "--notify", mail.url
        with started(COMMAND, "console", *options) as process:
            assert url in process.stdout.readline()
            yield process

    with ExitStack() as stack:
        take_off = stack.enter_context(poles(broker, tmp_path))
        browser = stack.enter_context(chromium())
        page = stack.enter_context(new_page(browser, **DESKTOP))
        card = page.locator("#cards .card")
        with console():
            visit(page, url)
            expect(page.locator("#drawing .cone:not(.dark)")).to_have_count(2)
            take_off()
            wait_for_note(page, ALARM_HZ)
            expect(card.locator(".place")).to_contain_text(["-pole"])
            close_up = card.locator(".close-up")
            expect(close_up).to_have_js_property("width", 384)
            expect(close_up).not_to_have_attribute("data-shown", close_up.get_attribute("data-shown"))
            card.get_by_role("button", name="Acknowledge").click()
            expect(card.locator(".verdicts")).to_contain_text("Acknowledged")
            expect(page.locator("#notify-banner")).to_be_visible()
        expect(page.locator("#fault")).to_contain_text("No contact with the console")
        expect(page.locator("#tiles .state")).to_have_text(["unknown", "unknown"])

        stack.enter_context(webhook)
        stack.enter_context(mail)
        process = stack.enter_context(console())
        expect(card.locator(".phase")).to_have_text(["Ended"])
        card.get_by_role("link", name="Open").click()
        expect(page.locator("#videos video")).to_have_count(2, timeout=120_000)
        phone = stack.enter_context(new_page(browser, **PHONE))
        visit(phone, page.url)
        for each in page, phone:
            width, duration_s = each.locator("video").first.evaluate(PLAY_FROM_THE_HOVER)
            assert (width, duration_s > DURATION_S) == (960, True)
            expect(each.locator(".player rect[visibility=visible]").first).to_be_visible()
            expect(each.locator("#ends span")).to_contain_text(
                ["First seen", "First located", "Last located", "Last seen"]
            )
            expect(each.locator("#drawing .trail")).to_be_visible()
            assert each.evaluate("document.documentElement.scrollWidth") == each.viewport_size["width"]
            with each.expect_download() as download:
                each.get_by_role("button", name="Export", exact=True).click()
            zipfile.ZipFile(download.value.path()).extractall(folder := tmp_path / f"export-{id(each)}")
            sums = subprocess.run(
                ["sha256sum", "-c", "SHA256SUMS"], cwd=folder, capture_output=True, text=True, check=True
            )
            assert {"video/1.mp4: OK", "video/2.mp4: OK", "path.kml: OK", "report.html: OK"} <= {
                *sums.stdout.splitlines()
            }
        phone.get_by_role("link", name="History").click()
        expect(phone.locator("#found .card")).to_have_count(1)

        wait_until(lambda: webhook.messages and mail.messages)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), "Traceback" in process.stderr.read()) == (0, False)
    ((posted,), (mailed,)) = webhook.messages, mail.messages
    (picture,) = mailed.iter_attachments()
    assert picture.get_content() == base64.b64decode(posted["attachments"][0]["base64"])
    assert (picture.get_content()[:2], mailed["Subject"]) == (b"\xff\xd8", "Alarm: drone at demo")
    assert "-pole" in posted["message"]
