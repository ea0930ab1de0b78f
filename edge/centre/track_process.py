"""Run a `TrackStream` in a child process, so that reading thousands of messages a second does not slow the alerts.

On a thread, the MQTT client takes Python's lock several times for each message.
"""

import os
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from drone_edge.broker import Broker
from drone_edge.centre.track_stream import MAX_WAITING, TOO_FAST, TrackQueue, TrackStream

FORWARD_EVERY_S = 0.02
MAX_BEHIND_S = 2.0  # if the socket is never empty for this long, the broker's queue is filling up
RESTART_S = 1.0
_NICENESS = 10  # when the cores are full, the alerts go first


class TrackProcess(TrackQueue):
    """Takes the messages from the child, and starts another child if it dies."""

    def __init__(self, broker: Broker, node_topic: str, on_arrival: Callable[[], None]) -> None:
        super().__init__(on_arrival)
        self._request = pickle.dumps((broker, node_topic))  # through a pipe, as arguments would show the password
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="tracks", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(RESTART_S)

    def _supervise(self) -> None:
        while not self._closed.is_set():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                self._read_from_child()
            self._fail("the process that reads them has ended")
            self._closed.wait(RESTART_S)

    def _read_from_child(self) -> None:
        command = [sys.executable, "-m", __name__]
        # In a session of its own, Ctrl-C does not reach it. It ends when its standard input closes.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as child:
            assert child.stdin
            assert child.stdout
            child.stdin.write(self._request)
            child.stdin.flush()
            while not self._closed.is_set():
                messages, fault = pickle.load(child.stdout)
                self._set_fault(fault)
                if messages:
                    self._add(messages)


def _forward() -> None:
    """Send the parent the messages and the fault, until it closes the standard input."""
    os.nice(_NICENESS)
    broker, node_topic = pickle.load(sys.stdin.buffer)
    stream = TrackStream(broker, node_topic, on_arrival=lambda: None)
    caught_up_s = time.monotonic()
    while not select.select([sys.stdin], [], [], FORWARD_EVERY_S)[0]:
        if not stream.has_unread_data:
            caught_up_s = time.monotonic()
        fault = stream.fault or (TOO_FAST if time.monotonic() - caught_up_s > MAX_BEHIND_S else None)
        if stream.answered.is_set():
            pickle.dump((stream.take(MAX_WAITING), fault), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):
        _forward()
    os._exit(0)  # Python would try to flush the broken pipe again
