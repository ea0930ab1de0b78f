"""A webhook and a mail server on loopback. Each has its address at once, and listens only inside `with`."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


def reserve_port():
    """A socket that refuses connections, and keeps its port from other tests."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


class Webhook:
    """Keeps the JSON of each request that `status` answers with 200."""

    def __init__(self, status=lambda message: 200):
        self.status = status
        self.messages = []
        self._reserved = reserve_port()
        self.port = self._reserved.getsockname()[1]
        self.url = f"json://127.0.0.1:{self.port}/"

    def __enter__(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := webhook.status(message)) == 200:
                    webhook.messages.append(message)
                self.send_response(status)
                self.send_header("Location", "/moved")
                self.end_headers()

            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class MailServer:
    """Keeps each mail as an `EmailMessage`. It refuses the recipient nobody@example.org."""

    def __init__(self):
        self.messages = []
        self._reserved = reserve_port()
        self.port = self._reserved.getsockname()[1]
        self.url = f"mailto://127.0.0.1:{self.port}?from=console@example.org&to=guard@example.org"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address == "nobody@example.org":
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._controller = Controller(self, "127.0.0.1", self.port, ready_timeout=30, server_hostname="localhost")
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
