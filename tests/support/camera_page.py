"""A person's hands on a camera's page."""

from playwright.sync_api import expect

from tests.support.page import visit

_TO_SCREEN = """async (place) => {
  const area = document.querySelector("#picture-area");
  area.scrollIntoView({ block: "center" });
  const [x, y] = (await import("./static/camera-viewport.js")).toScreen(place);
  return [x + area.getBoundingClientRect().left, y + area.getBoundingClientRect().top];
}"""


def open_camera(page, url, node):
    """Follows the link on a node's tile, and waits for a picture."""
    visit(page, url)
    page.locator(".tile", has_text=node).get_by_role("link", name="cam0").click()
    expect(page.locator("#sharpness")).to_contain_text("recent best")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def on_screen(page, place):
    """A place is in fractions of the frame."""
    return page.evaluate(_TO_SCREEN, list(place))


def drag(page, start, end):
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end), steps=3)
    page.mouse.up()


def drag_finger(page, start, end):
    touch = page.context.new_cdp_session(page)
    for kind, places in ("touchStart", [start]), ("touchMove", [end]), ("touchEnd", []):
        points = [dict(zip("xy", on_screen(page, place), strict=True)) for place in places]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
