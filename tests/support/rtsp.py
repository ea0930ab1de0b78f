"""Run the RTSP camera of rtsp_server.py."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from drone_edge.camera.gst import has_element

USER, PASSWORD = "ops.cam", "p@ss:w/#?%23 !"


def rtsp_url(port):
    return f"rtsp://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/cam"


@contextmanager
def rtsp_camera(port, quirk=""):
    payloader = "openh264enc ! rtph264pay" if has_element("openh264enc") else "jpegenc ! rtpjpegpay"
    command = [sys.executable, Path(__file__).with_name("rtsp_server.py"), str(port), USER, PASSWORD, payloader]
    command.append(quirk)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            yield server
        finally:
            server.kill()
