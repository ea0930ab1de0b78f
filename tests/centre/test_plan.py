"""The site plan's picture, coverage and zoom, in a real browser."""

import io
import json
import re
import time
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest
from argon2 import PasswordHasher
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from benchmarks.browser import chromium
from drone_edge.centre import geodesy
from drone_edge.centre.console.present_coverage import present_coverage, reach_of
from drone_edge.centre.console.server import SiteOptions
from drone_edge.centre.console.site_pictures import MAX_BYTES
from drone_edge.centre.node_registry import NodeRecord
from drone_edge.contract import Health, Info
from drone_edge.core.errors import InputError
from drone_edge.core.zones import Zoning
from tests.support.centre import FIELD, console, event, fetch, health, plan, shape, sight, square
from tests.support.page import DESKTOP, PHONE, centres, needs_chromium, new_page, visit

CAMERAS_M = {"east": (90, -60, 0), "north": (10, 110, 0), "west": (-90, -60, 0)}
HEADINGS_DEG = {"east": 310, "north": 185, "west": 50}
PICTURE_PX = np.array([800, 600])
CLEAR = {"view": "ok", "smallest_drone_px": 2, "frame_size": [3840, 2160]}
FOG = {"sight": "washed out", "view": "fogged", "smallest_drone_px": 16}


def info(name):
    position = geodesy.enu_to_geodetic(FIELD, np.array(CAMERAS_M[name])).model_dump()
    pose = position | {"heading_deg": HEADINGS_DEG[name], "tilt_deg": 15, "field_of_view_deg": 60}
    report = {"versions": {}, "model": "m", "labels": [], "cameras": {"cam0": "csi"}, "pose": {"cam0": pose}}
    return f"drone-edge/a/{name}/info", json.dumps(report).encode()


def seeing(name, **changes):
    return health(
        f"a/{name}", cameras={"cam0": {"fps": 9, "frames": 1, "dropped": 0, "runtime": "x"} | CLEAR | changes}
    )


def record(name, **changes):
    report = Health.model_validate_json(seeing(name, **changes)[1])
    return NodeRecord("online", report, Info.model_validate_json(info(name)[1]), time.time())


def in_picture(name):
    """A camera's pixel in a picture at 0.5 m a pixel, whose top faces 125°."""
    axes = [geodesy.enu_direction(125 + turn, 0) for turn in (90, 180)]
    return PICTURE_PX / 2 + np.dot(axes, CAMERAS_M[name]) / 0.5


def picture_file():
    """It is black, with a green spot where the north camera stands."""
    image = Image.new("RGB", tuple(PICTURE_PX))
    ImageDraw.Draw(image).ellipse([*in_picture("north") - 16, *in_picture("north") + 16], "lime")
    image.save(output := io.BytesIO(), "PNG", compress_level=0)  # far over the limit of the other routes
    return {"name": "site.png", "mimeType": "image/png", "buffer": output.getvalue()}


def dots(page):
    return centres(page, "#drawing .camera")


def green_spot(page):
    """The centre of what is green on the plan, without what is drawn over the picture."""
    page.evaluate("document.querySelector('#drawing').style.opacity = 0")
    page.evaluate("document.querySelector('#site-picture').decode()")
    box = page.locator("#plan svg").bounding_box()
    red, green, blue = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"), int).T
    return np.argwhere((green > red + 50) & (green > blue + 50)).mean(axis=0) + 0.5 + (box["x"], box["y"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def site(broker, tmp_path):
    broker.process = broker.start()
    node = broker.listen("none")
    options = SiteOptions(areas=plan(tmp_path / "plan.geojson", square("fence", (0, 0), 120)))

    def send(*messages):
        for message in messages:
            node.publish(*message)

    def show(page):
        send(*(make(name) for name in CAMERAS_M for make in (seeing, info)))
        expect(page.locator("#drawing .camera")).to_have_count(3)

    return SimpleNamespace(
        send=send, show=show, console=lambda **server: console(broker.url, tmp_path / "console", options, **server)
    )


@needs_chromium
def test_a_rotated_picture_is_placed_logged_kept_and_removed(browser, site, tmp_path, monkeypatch):
    monkeypatch.setattr("drone_edge.centre.console.users.HASHER", PasswordHasher(1, 8, 1))
    (users := tmp_path / "users").write_text("night:a long password\n")
    with new_page(browser, **DESKTOP) as page:
        with site.console(users=users) as url:
            upload = f"{url}/api/site-picture/upload"
            assert page.request.put(upload, data=b"x").status == 401
            page.request.post(f"{url}/login", data={"name": "night", "password": "a long password"})
            assert page.request.put(upload, data=b"x", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
            assert page.request.post(f"{url}/api/site-picture/save", data={"id": "0" * 70_000}).status == 413
            visit(page, url)
            site.show(page)
            page.click("#edit-picture")
            page.set_input_files("#placing [type=file]", picture_file())
            image = page.locator("#placing img")
            expect(image).to_have_js_property("naturalWidth", 800)
            for row, name in zip(page.locator("#placing .point").all(), ("west", "east"), strict=True):
                x, y = in_picture(name) * image.bounding_box()["width"] / 800
                image.click(position={"x": x, "y": y})
                row.locator("select").select_option(label="west")
            expect(page.locator("#placing .problem")).to_contain_text("0.0 m apart")
            expect(page.locator("#placing .primary")).to_be_disabled()
            east = geodesy.enu_to_geodetic(FIELD, np.array(CAMERAS_M["east"]))
            row.locator(".coordinates").fill(f"{east.latitude_deg:.6f}° N, {-east.longitude_deg:.6f}° W")
            expect(page.locator("#placing .scale")).to_contain_text(re.compile(r"is (39[89]|40[012]) m by .* 12[456]°"))
            page.click("#placing .primary")
            expect(page.locator("#site-picture")).to_be_visible()

        with site.console(users=users) as url:
            loads = []
            page.on("request", lambda request: "/site-picture/" in request.url and loads.append(request.url))
            visit(page, url)
            site.show(page)
            page.click("#zoom-out")
            assert green_spot(page) == pytest.approx(min(dots(page), key=lambda dot: dot[1]), abs=3)

            site.send(event(node="a/north", **sight(CAMERAS_M["north"], (0, 0, 40))))
            page.click("#cards .open")
            expect(page.locator("#drawing .camera")).to_have_count(1)
            assert green_spot(page) == pytest.approx(dots(page)[0], abs=12)  # this plan is much larger in scale
            assert len(loads) == 1

            page.click("nav .to-live")
            page.click("#edit-picture")
            page.get_by_role("button", name="Remove the picture").click()
            page.get_by_role("button", name="Click again to remove").click()
            expect(page.locator("#site-picture")).to_be_hidden()
            placed, removed = (line["text"] for line in page.request.get(f"{url}/api/log").json())
            assert placed.startswith("Site picture placed by night: a, ")
            assert removed == "Site picture removed by night: a"


@needs_chromium
def test_the_coverage_shrinks_when_sight_worsens_and_the_plan_zooms(browser, site):
    def shown():
        width_px = page.evaluate("document.querySelector('#drawing .covered').getBBox().width")
        return width_px, *map(int, re.findall(r"(\d+)%", page.inner_text("#coverage .summary")))

    with site.console() as url, new_page(browser, **PHONE) as page:
        asked = []
        page.on("request", lambda request: "api/coverage" in request.url and asked.append(request.url))
        visit(page, url)
        site.show(page)
        assert not asked
        page.tap("#show-coverage")
        expect(page.locator("#coverage .ranges")).to_contain_text("west/cam0: 145 m")
        clear_px, found, fixed, gaps = shown()
        assert 0 < fixed < found == 100 - gaps
        site.send(
            seeing("west", **FOG), seeing("north", frame_size=None), ("drone-edge/a/east/availability", "offline")
        )
        expect(page.locator("#coverage .ranges")).to_have_text(
            "east/cam0: none (offline) · north/cam0: unknown (frame size not reported) · west/cam0: 73 m (fogged)"
        )
        foggy_px, found_in_fog, fixed, _ = shown()
        assert 0 < foggy_px < clear_px / 2 and 0 < found_in_fog < found / 4 and fixed == 0
        page.fill("#coverage input", "200")
        expect(page.locator("#coverage .summary")).to_contain_text("Gaps are 100%. This leaves out 1 camera")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.locator("#plan svg").scroll_into_view_if_needed()
        before = dots(page)
        x, y = before.mean(axis=0).round()
        touch = page.context.new_cdp_session(page)
        for kind, px in ("touchStart", 30), ("touchMove", 50), ("touchMove", 60):
            fingers = [{"x": x - px, "y": y}, {"x": x + px, "y": y}]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert dots(page) == pytest.approx(2 * before - (x, y), abs=2)
        page.dispatch_event("#plan svg", "wheel", {"deltaY": 300, "clientX": x, "clientY": y})
        assert dots(page) == pytest.approx(before, abs=2)

        assert fetch(f"{url}/api/coverage?site=a&height_m=nan").status == 400
        with closing(HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
            connection.request("PUT", "/api/site-picture/upload", bytes(MAX_BYTES + 1))
            assert b"limit of 30 MB" in connection.getresponse().read()


@pytest.mark.parametrize(
    ("changes", "range_m", "cause"),
    [
        ({}, 145.5, None),
        ({"smallest_drone_px": 10}, 116.4, None),
        (FOG, 72.7, "fogged"),
        (FOG | {"smallest_drone_px": None}, 0, "fogged"),
        (FOG | {"smallest_drone_px": 2}, None, "fogged"),
        ({"sight": "washed out", "view": "moved"}, 0, "moved"),
        ({"sight": "no frames", "view": None}, 0, "no frames"),
        ({"smallest_drone_px": None}, None, "sight not measured"),
    ],
)
def test_a_cameras_range_follows_its_present_sight(changes, range_m, cause):
    assert reach_of(record("west", **changes), "cam0", time.time()) == (pytest.approx(range_m, abs=0.1), cause)


def test_a_fogged_camera_gives_no_fix_and_another_sites_fence_no_gaps(tmp_path):
    areas = plan(tmp_path / "plan.geojson", square("fence", (9000, 0), 120))
    for changes, has_fix in ({"smallest_drone_px": 9}, True), (FOG | {"smallest_drone_px": 9}, False):
        coverage = present_coverage({"a/e": record("east"), "a/w": record("west", **changes)}, areas, 30, time.time())
        assert (bool(coverage["fixes"]), coverage["covered_fraction"]) == (has_fix, None)


@pytest.mark.parametrize(("masked_width", "fraction"), [(0.5, 0.5), (1, 0)])
def test_what_a_camera_masks_is_not_covered(masked_width, fraction):
    def area(node):
        polygons = present_coverage({"a/west": node}, [], 30, time.time())["cameras"]["a/west/cam0"]
        return shape(polygons).area

    node = record("west")
    whole = area(node)
    node.info.masked = {"cam0": Zoning(masks=[[(0, 0), (masked_width, 0), (masked_width, 1), (0, 1)]]).packed_mask()}
    assert area(node) / whole == pytest.approx(fraction, abs=0.02)


@pytest.mark.parametrize(("count", "cause"), [(46, "1000 pairs"), (101, "100 cameras")])
def test_too_many_cameras_are_refused(count, cause):
    with pytest.raises(InputError, match=cause):
        present_coverage({f"a/{number}": record("west") for number in range(count)}, [], 30, time.time())
