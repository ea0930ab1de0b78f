"""Time the recovery of alerts that a broker has lost: python -m benchmarks.replay [--nodes N] [--alerts N]"""

import argparse
import logging
import multiprocessing
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from drone_edge.alerts.engine import AlertKind, TrackAlert
from drone_edge.alerts.events import EventBuilder
from drone_edge.broker import Broker
from drone_edge.centre.console.server import ServerOptions, SiteOptions, run_console, tune_garbage_collector
from drone_edge.centre.messages import Alert, Message
from drone_edge.config.settings import Settings
from drone_edge.contract import Health, utc
from drone_edge.core.frame import Timestamp
from drone_edge.delivery.journal import FOLDER_VARIABLE
from drone_edge.delivery.publisher import Publisher
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.service.health import PUBLISH_EVERY_S

NODES_PER_PROCESS = 50  # paho's select() takes no descriptor above 1023
LIVE_PER_S = 20
GIVE_UP_S = 300
NO_NAGLE = "set_tcp_nodelay true"
KINDS: tuple[AlertKind, ...] = ("new", "update", "update", "update", "end")


class Node:
    """A node's real publisher and outbox, without its cameras."""

    def __init__(self, index: int, url: str, folder: Path) -> None:
        settings = Settings(site=f"site-{index // 10}", node=f"pole-{index}", broker=url, state_dir=folder / str(index))
        self.publisher = Publisher(settings, Broker.parse(url), lambda _: None)
        self._builder = EventBuilder(settings.topic, "0123456789abcdef")
        self._reported_s = 0.0
        self._was_connected = False
        threading.Thread(target=self.publisher.run, daemon=True).start()

    def raise_alert(self, kind: AlertKind, track_id: str) -> None:
        alert = TrackAlert(kind, track_id, "cam0", "drone", 0.9, (950, 535, 966, 545), (1920, 1080), Timestamp.now())
        self.publisher.send_alert(alert, self._builder)

    def report_health(self) -> None:
        """Report when the service would: every few seconds, and when the connection comes or goes."""
        fields = self.publisher.health_fields()
        if fields["connected"] != self._was_connected or time.time() - self._reported_s > PUBLISH_EVERY_S:
            self._was_connected = fields["connected"]
            self._reported_s = time.time()
            health = Health(status="ok", causes=[], time=utc(time.time()), cameras={}, temperatures_c={}, **fields)
            self.publisher.retain("health", health.model_dump_json())


def run_nodes(indices: range, url: str, folder: Path, alerts: int, live_per_s: float, pipe: Connection) -> None:
    """Take the nodes through the benchmark's stages. Each stage ends with a message on the pipe."""
    logging.disable()
    nodes = [Node(index, url, folder) for index in indices]

    def report_until(is_done: Callable[[], bool], live_per_s: float = 0) -> None:
        while not is_done():
            time.sleep(0.1)
            for node in nodes:
                node.report_health()
            if random.random() < 0.1 * live_per_s:
                connected = [node for node in nodes if node.publisher.health_fields()["connected"]]
                for node in random.sample(connected, min(len(connected), 1)):
                    node.raise_alert("end", f"live-{time.time()}")

    report_until(lambda: all(node.publisher.outbox.centre for node in nodes))
    pipe.send("confirmed")
    pipe.recv()
    for node in nodes:
        for number in range(alerts):
            node.raise_alert(KINDS[number % len(KINDS)], f"lost-{number // len(KINDS)}")
        while node.publisher.outbox.sequence < alerts or node.publisher.outbox.backlog:
            time.sleep(0.02)
    pipe.send("accepted")
    report_until(pipe.poll)
    report_until(lambda: False, live_per_s)


@contextmanager
def console(port: int, folder: Path, on_message: Callable[[Message], None] = lambda _: None) -> Iterator[None]:
    """Run the console on a thread. `on_message` gets each message once it is stored."""
    stop = threading.Event()
    ready = threading.Event()
    options = {"on_ready": lambda _: ready.set(), "on_message": on_message}
    arguments = Broker.parse(f"{HOST}:{port}"), folder / "console", ServerOptions(), SiteOptions(), stop
    thread = threading.Thread(target=run_console, args=arguments, kwargs=options)
    thread.start()
    try:
        ready.wait()
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def node_processes(nodes: int, alerts: int, url: str, folder: Path) -> Iterator[list[Connection]]:
    """Run the nodes in child processes, and yield a pipe to each process."""
    groups = [range(nodes)[start:][:NODES_PER_PROCESS] for start in range(0, nodes, NODES_PER_PROCESS)]
    with ExitStack() as stack:
        # The nodes are killed at the end, and would leave their journals behind.
        os.environ[FOLDER_VARIABLE] = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        pipes = []
        for indices in groups:
            pipe, far_end = multiprocessing.Pipe()
            arguments = indices, url, folder, alerts, LIVE_PER_S / len(groups), far_end
            process = multiprocessing.Process(target=run_nodes, args=arguments)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            far_end.close()  # so that the pipe shows if the child dies
            pipes.append(pipe)
        yield pipes


def lose_alerts(pipes: list[Connection], port: int, folder: Path) -> None:
    """Let the nodes meet their console. Then have a broker accept their alerts without it, and kill the broker."""
    with mosquitto(folder, port, NO_NAGLE):
        with console(port, folder):
            for pipe in pipes:
                pipe.recv()
        for pipe in pipes:
            pipe.send("raise")
        for pipe in pipes:
            pipe.recv()


def time_recovery(pipes: list[Connection], port: int, folder: Path, lost: int) -> None:
    """Start the broker and the console again, and print how long the lost alerts and the live ones take."""
    recovered: set[str] = set()
    delays_ms: list[float] = []

    def record(message: Message) -> None:
        if isinstance(message, Alert) and message.event.data.track_id.startswith("live"):
            delays_ms.append(1000 * (time.time() - message.event.time.timestamp()))
        elif isinstance(message, Alert):
            recovered.add(message.event.id)

    started_s = time.monotonic()
    with mosquitto(folder, port, NO_NAGLE), console(port, folder, record):
        for pipe in pipes:
            pipe.send("live")
        while len(recovered) < lost and time.monotonic() - started_s < GIVE_UP_S:
            time.sleep(0.2)
        print(f"{len(recovered)} of {lost} recovered in {time.monotonic() - started_s:.0f} s")
    if delays_ms:
        delays = "median {:.0f} ms, p99 {:.0f} ms, worst {:.0f} ms".format(*np.percentile(delays_ms, [50, 99, 100]))
        print(f"{len(delays_ms)} live alerts, from being raised until stored: {delays}")
    if len(recovered) < lost:
        raise SystemExit("some alerts were not recovered")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--alerts", type=int, default=200)
    args = parser.parse_args()
    # Real nodes have their own processors, so the console and the broker get one core, and the nodes get the rest.
    centre_core, *node_cores = sorted(os.sched_getaffinity(0))
    port = free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.sched_setaffinity(0, node_cores or [centre_core])
        pipes = stack.enter_context(node_processes(args.nodes, args.alerts, f"mqtt://{HOST}:{port}", folder))
        os.sched_setaffinity(0, [centre_core])
        tune_garbage_collector()  # as the command does
        lose_alerts(pipes, port, folder)
        print("the broker has accepted the alerts, and lost them", flush=True)
        time_recovery(pipes, port, folder, args.nodes * args.alerts)


if __name__ == "__main__":
    main()
