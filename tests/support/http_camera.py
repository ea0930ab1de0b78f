"""A Motion JPEG camera on loopback."""

import base64
import io
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

LOGIN = "viewer:p@ss/word"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
        elif self.path != "/video":
            self.send_error(503)
        else:
            self._stream()

    def log_message(self, *_):
        pass

    def _stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for number in range(self.server.frames):
                Image.effect_noise((320, 240), 20 + number % 9).convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")
                time.sleep(1 / 30)


@contextmanager
def http_camera(frames=10, tls=None):
    """Yields its port. Each stream ends after this many frames."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.frames = frames
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
