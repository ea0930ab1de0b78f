"""Run bridges, and receive what the SAPIENT one sends."""

import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from sapient_msg.bsi_flex_335_v2_0.sapient_message_pb2 import SapientMessage

from drone_edge.broker import Broker
from drone_edge.centre.bridges.relay import run_bridges

RECEIVER_ID = "5b0f6c1e-3c57-4a0b-9d43-0c1f6f1d2a77"


@contextmanager
def bridging(broker, *bridges):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_bridges, Broker.parse(broker.url), None, bridges, stop)
        try:
            yield running
        finally:
            stop.set()


def frame(**fields):
    message = SapientMessage(node_id=RECEIVER_ID, **fields)
    message.timestamp.GetCurrentTime()
    return message.ByteSize().to_bytes(4, "little") + message.SerializeToString()


ACCEPTANCE = frame(registration_ack={"acceptance": True})


class Connection(socketserver.StreamRequestHandler):
    """One sensor's connection. It keeps each message, and the time at which it came."""

    def handle(self):
        self.messages = []
        self.times_s = []
        with suppress(ConnectionError):
            while size := int.from_bytes(self.rfile.read(4), "little"):
                self.messages.append(SapientMessage.FromString(self.rfile.read(size)))
                self.times_s.append(time.time())
                if len(self.messages) == 1:
                    self.server.connections.append(self)
                    self.request.sendall(next(self.server.answers, ACCEPTANCE))

    def all(self, kind):
        return [getattr(message, kind) for message in list(self.messages) if message.HasField(kind)]


class SapientReceiver(socketserver.ThreadingTCPServer):
    """Answers the first registrations with `answers`, and accepts the rest."""

    daemon_threads = True

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Connection)
        self.url = f"tcp://127.0.0.1:{self.server_address[1]}"
        self.answers = iter(answers)
        self.connections = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def of(self, name):
        """The connections of one sensor."""
        return [each for each in list(self.connections) if each.messages[0].registration.name == name]

    def all(self, name, kind):
        return [content for connection in self.of(name) for content in connection.all(kind)]
