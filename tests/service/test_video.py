"""From an RTSP camera, through a node, a broker and the console's library, to a browser."""

import asyncio
import io
import threading
from contextlib import contextmanager
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from drone_edge.broker import Broker
from drone_edge.centre.triangulation import TrackKey
from drone_edge.demo.mosquitto import free_port
from drone_edge.evidence import clips
from tests.support.media import wait_until
from tests.support.rtsp import rtsp_camera, rtsp_url
from tests.support.video import running

av = pytest.importorskip("av")
web = pytest.importorskip("aiohttp.web")
from benchmarks.browser import CHROMIUM, chromium  # noqa: E402
from drone_edge.centre.console.videos import VideoLibrary  # noqa: E402

FPS = 25
SIZE = (640, 192)
FLIGHT = range(3 * FPS, 6 * FPS)
PAGE = '<!doctype html><link rel="stylesheet" href="/player.css"><body>'
SHOW = """async (video) => {
  const { makePlayer } = await import("/player.js");
  document.body.append(makePlayer("/video.mp4", video));
}"""
SEEK = """(timeS) => new Promise((resolve) => {
  const video = document.querySelector("video");
  video.controls = false;
  video.requestVideoFrameCallback(() => requestAnimationFrame(resolve));
  video.currentTime = timeS;
})"""


def film(path):
    """A white square crosses the dark."""
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", FPS, {"g": "10", "preset": "ultrafast"}, width=SIZE[0], height=SIZE[1])
        for number in range(20 * FPS):
            pixels = np.zeros(SIZE[::-1], np.uint8)
            if number in FLIGHT:
                x = 20 + 6 * (number - FLIGHT.start)
                pixels[80:104, x : x + 24] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        video.mux(stream.encode())
    return path


@contextmanager
def site_with(video):
    """Yields the address of an empty page, beside the player's files and the video."""

    async def serve(request):
        if name := request.match_info["name"]:
            return web.FileResponse(
                video if name == "video.mp4" else files("drone_edge.centre.console") / "static" / name
            )
        return web.Response(
            text=PAGE, content_type="text/html", headers={"Content-Security-Policy": "default-src 'self'"}
        )

    app = web.Application()
    app.router.add_get("/{name:.*}", serve)
    loop, runner, port = asyncio.new_event_loop(), web.AppRunner(app), free_port()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{port}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def middle(mask):
    where = np.argwhere(mask)
    return (where.min(0) + where.max(0)) / 2


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_a_flight_plays_in_the_browser_with_its_box_on_the_drone(node, broker, tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "BEFORE_S", 1.5)
    monkeypatch.setattr(clips, "AFTER_S", 1.0)
    port = free_port()
    with (
        rtsp_camera(port, f"plays {film(tmp_path / 'camera.mkv')}"),
        running(VideoLibrary(Broker.parse(broker.url), tmp_path / "videos", 10**8)) as library,
    ):
        pole = node(rtsp_url(port), site="yard", node="pole", remote="view", verifier="off")
        key = TrackKey("yard/pole", "cam0", wait_until(lambda: pole.listener.json("alerts"), 60)[0]["data"]["track_id"])
        library.want([key])
        wait_until(lambda: {video.state for video in library.videos([key])} == {"stored"}, 60)
        pole.stop()
    (video,) = library.videos([key])
    with av.open(video.path) as mp4:
        frames = {frame.time: frame.to_ndarray(format="gray").max() > 200 for frame in mp4.decode()}
    flight_s = [time_s for time_s, has_drone in frames.items() if has_drone]
    assert (video.size, len(flight_s)) == (SIZE, len(FLIGHT))
    assert len(frames) / video.duration_s == pytest.approx(FPS, rel=0.05)
    assert 1.5 <= video.boxes[key.track_id][0][0] <= 2.2
    assert 1.0 <= video.duration_s - flight_s[-1] <= 6  # the track ends up to 3 s after the drone has gone

    with site_with(video.path) as url, chromium() as browser:
        for width in (1280, 390):
            page = browser.new_page(viewport={"width": width, "height": 280})
            page.goto(url)
            page.evaluate(SHOW, {"size": video.size, "boxes": video.boxes})
            page.locator(".player svg[viewBox]").wait_for()
            page.evaluate("() => document.querySelector('video').play()")
            page.locator("rect[visibility=visible]").wait_for()
            page.evaluate("() => document.querySelector('video').pause()")
            for time_s in (flight_s[60], flight_s[35]):
                page.evaluate(SEEK, time_s + 0.01)
                shot = np.asarray(Image.open(io.BytesIO(page.locator("video").screenshot())).convert("RGB"), int)[
                    1:-1, 1:-1
                ]
                is_box = (shot[..., 0] > 200) & (shot[..., 1] < 100)
                assert middle(is_box) == pytest.approx(middle(shot.min(2) > 230), abs=3)
            page.evaluate(SEEK, 0.5)
            assert page.locator("rect").get_attribute("visibility") == "hidden"
