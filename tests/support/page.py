"""The console's page in a real browser."""

from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.browser import CHROMIUM

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=60_000)

DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
ALARM_HZ, OUTAGE_HZ = 1175, 523
_COUNT_NOTES = """
window.notes = [];
const start = OscillatorNode.prototype.start;
OscillatorNode.prototype.start = function (when) { notes.push(this.frequency.value); start.call(this, when); };
"""


@contextmanager
def new_page(browser, **device):
    """A page that records the notes that it plays, and fails on an error in its scripts."""
    errors = []
    with browser.new_context(**device) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        context.add_init_script(_COUNT_NOTES)
        yield context.new_page()
    assert not errors


def visit(page, url):
    page.goto(url)
    expect(page.locator("#contact")).to_have_text("Connected")
    page.click("h1")  # a browser makes no sound until it is touched


def centres(page, selector):
    """The centre of each element. It finds and measures them in one step, as a redraw of the plan replaces them."""
    boxes = page.evaluate(
        "(selector) => [...document.querySelectorAll(selector)].map((each) => each.getBoundingClientRect())", selector
    )
    return np.array([(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes])


def wait_for_note(page, frequency_hz):
    page.evaluate(
        "async (hz) => { while (!notes.includes(hz)) await new Promise(requestAnimationFrame); }", frequency_hz
    )
