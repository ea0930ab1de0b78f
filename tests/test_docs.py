"""Run every Python example in the docs, and those of each earlier release, as a user would."""

import itertools
import re
import select
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import scenes
from tests.support.centre import console, event
from tests.support.command import drone_edge, started
from tests.support.media import wait_until
from tests.support.models import bright_box_model

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
RELEASED = ROOT / "tests/formats/released_examples.md"

# What the examples leave to the reader.
GIVEN = """
def my_frames():
    import numpy
    return ((number / 30, image) for number, image in enumerate(numpy.load("frames.npy")))
"""
GIVEN_TENSORS = "import torch\nimages = earlier_images = torch.zeros(1, 3, 64, 64)\n"

# A part of each example's code, and what it must print.
PRINTS = {
    'detector("photo.jpg")': r"^drone 0\.9\d+ \(40\.\d+, ",
    "my_frames()": r"(?s)^new (\S+) drone .*\nend \1\n$",
    "process_file(": r"^0\.\d s: new drone in \('runway',\)\n(.*\n)*.* end drone",
    "read_frames(": r"(?m)^44 \[\[",
    "network.pair(": r"^\(1, 4, (\d+)\) \(1, 1, \1\)$",
}


def examples():
    """Each different example once, under the first page that has it."""
    found = {}
    for page in (*PAGES, RELEASED):
        for number, code in enumerate(re.findall(r"(?ms)^ *```py(?:thon)?\n(.*?)^ *```", page.read_text()), 1):
            found.setdefault(code, f"{page.name} {number}")
    return [pytest.param(code, id=name) for code, name in found.items()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples")
    frames = np.array(list(scenes.arrays(scenes.drone, 1.5)))
    np.save(path / "frames.npy", frames)
    scenes.save_video(frames, path / "clip.mp4")
    bright_box_model().save(path / "best.onnx")
    Image.fromarray(np.pad(np.full((16, 16), 250, np.uint8), 40)).save(path / "photo.jpg", quality=100)
    return path


@pytest.mark.parametrize("code", examples())
def test_an_example_prints_what_its_page_says(code, folder, broker, monkeypatch, tmp_path):
    monkeypatch.chdir(folder)
    if "incidents=True" in code:
        check_incident_consumer(code, broker, tmp_path)
        return
    if "Consumer(" in code:
        check_consumer(code, broker)
        return
    if "network.pair(" in code:
        pytest.importorskip("torch")
        code = f"{GIVEN_TENSORS}{code}print(tuple(deltas.shape), tuple(logits.shape))"
    (expected,) = (pattern for part, pattern in PRINTS.items() if part in code)
    result = subprocess.run([sys.executable, "-c", GIVEN + code], capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, result.stderr
    assert re.search(expected, result.stdout), result.stdout


def check_consumer(code, broker):
    """The node keeps its alert until the example has subscribed, so their order does not matter."""
    broker.start()
    Path("siren.session").unlink(missing_ok=True)
    code = code.replace('"mqtt://localhost"', repr(broker.url))
    with started(sys.executable, "-u", "-c", code) as consumer:
        wait_until(lambda: drone_edge("test-alert", "--broker", broker.url).returncode == 0, 60)
        drone_edge("run", "--camera", "clip.mp4", "--broker", broker.url, "--site", "airport", "--node", "north-3")
        assert consumer.stdout.readline() == "drone at airport/north-3 None\n"


def check_incident_consumer(code, broker, folder):
    """Alerts are raised until the example has subscribed, and prints one's incident."""
    broker.start()
    node, numbers = broker.listen("none"), itertools.count()
    code = code.replace('"mqtt://localhost"', repr(broker.url))
    with console(broker.url, folder / "console"), started(sys.executable, "-u", "-c", code) as consumer:
        wait_until(lambda: node.publish(*event(next(numbers))) or select.select([consumer.stdout], [], [], 0.3)[0], 60)
        assert re.fullmatch(r"\d+ needs a guard None\n", consumer.stdout.readline())


def test_every_link_between_the_pages_leads_to_a_heading_or_a_file():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
