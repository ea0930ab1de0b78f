"""A real node raises scripted alerts for a real console, while they, their brokers and their disk fail at random."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, closing
from getpass import getuser

import pytest

from drone_edge.broker import Broker
from drone_edge.centre.consumer import Consumer
from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.demo.mosquitto import HOST, free_port, mosquitto
from drone_edge.fleet.doctor.node import check_broker
from tests.support.command import COMMAND, HURRIED
from tests.support.media import wait_until
from tests.support.models import bright_box_model
from tests.support.mqtt import Listener, documented_bridge
from tests.support.rabbitmq import rabbitmq
from tests.support.relay import Relay

CAMERA = "gst:videotestsrc is-live=true ! video/x-raw,format=GRAY8,width=32,height=32,framerate=15/1"
FAULTS = (
    "kill the service",
    "freeze the service",
    "full disk",
    "partition",
    "kill a broker",
    "freeze a broker",
    "hide messages",
    "stop the console",
    "kill the console",
    "stray subscriber",
)


class Server:
    """A broker that keeps nothing when it is killed."""

    def __init__(self, folder, kind="mosquitto", settings=""):
        self.port = free_port()
        self._folder, self._kind, self._settings = folder, kind, settings
        self._stack = ExitStack()
        self._starts = 0
        folder.mkdir()
        self._write_acl("readwrite")
        self.start()

    def start(self):
        self._starts += 1
        if self._kind == "rabbitmq":
            running = rabbitmq(self._folder / str(self._starts), self.port)
        else:
            settings = f"user {getuser()}\nacl_file {self._folder}/acl\n{self._settings}"
            running = mosquitto(self._folder, self.port, settings)
        self.process = self._stack.enter_context(running)

    def close(self):
        self._stack.close()

    def let_centre(self, rule):
        self._write_acl(rule)
        self.process.send_signal(signal.SIGHUP)

    def _write_acl(self, rule):
        (self._folder / "new-acl").write_text(f"topic readwrite #\nuser centre\ntopic {rule} #\n")
        (self._folder / "new-acl").rename(self._folder / "acl")


class Site:
    """The node is behind a relay on the first of `servers`, and the console is on the last."""

    def __init__(self, folder, servers, relay, user):
        self._folder, self._servers, self._relay, self._user = folder, servers, relay, user
        self.service = self.console = None

    def read(self, file, query):
        with closing(sqlite3.connect(f"file:{self._folder}/{file}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchall()

    def start_service(self, alerts=10**9):
        command = [*HURRIED, "run", "--camera", CAMERA, "--model", self._folder / "model.onnx", "--outbox-mb", "1000"]
        command += ["--broker", f"{HOST}:{self._relay.port}", "--state-dir", self._folder, "--site", "airport"]
        self.service = self._start(command, {"ALERTS": str(alerts), "ALERTS_PER_FRAME": "2"})

    def start_console(self):
        command = [COMMAND, "console", "--broker", f"{self._user}{HOST}:{self._servers[-1].port}", "--port", "0"]
        self.console = self._start([*command, "--state-dir", self._folder], {})

    def close(self):
        for process in filter(None, (self.service, self.console)):
            process.kill()
            process.wait()

    def begin(self, fault, dice):
        """Returns what mends it."""
        server = dice.choice(self._servers)
        match fault:
            case "kill the service":
                self._end(self.service, signal.SIGKILL)
                return self.start_service
            case "kill the console" | "stop the console":
                self._end(self.console, signal.SIGKILL if "kill" in fault else signal.SIGTERM)
                return lambda: self.console.poll() is None or self.start_console()
            case "kill a broker":
                server.close()
                return server.start
            case "partition":
                self._relay.partition()
                return self._relay.heal
            case "full disk":  # to this process, no file may grow or be rewritten
                self._limit_files(0)
                return lambda: self._limit_files(resource.RLIM_INFINITY)
            case "hide messages":
                self._servers[-1].let_centre("write")
                return lambda: self._servers[-1].let_centre("readwrite")
            case "stray subscriber":
                return Listener(f"{HOST}:{server.port}", "#", wait=False).close
        process = self.service if fault == "freeze the service" else server.process
        process.send_signal(signal.SIGSTOP)
        return lambda: process.send_signal(signal.SIGCONT)

    def _start(self, command, environment):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": os.environ | environment}
        process = subprocess.Popen(command, **options)
        assert process.stdout.readline()
        process.stdout.close()
        return process

    def _end(self, process, how):
        if process.returncode is None:
            process.send_signal(how)
            assert process.wait() == (-how if how == signal.SIGKILL else 0), "it had died by itself"

    def _limit_files(self, size):
        if self.service.returncode is None:
            resource.prlimit(self.service.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def start_servers(kind, folder, stack):
    central = stack.enter_context(closing(Server(folder / "central", kind)))
    if kind != "bridged":
        return [central]
    return [stack.enter_context(closing(Server(folder / "site", settings=documented_bridge(central.port)))), central]


def run_faults(site, plan, dice):
    left = list(plan)
    while left:
        together = list(dict.fromkeys(left[: dice.choice([1, 2, 3, 3])]))
        with ExitStack() as mending:
            for fault in together:
                left.remove(fault)
                mending.callback(site.begin(fault, dice))
                time.sleep(dice.uniform(0.05, 0.6))
            time.sleep(dice.choice([0, 0.3, 2]))
        time.sleep(dice.uniform(0, 1))


@pytest.mark.parametrize(
    ("brokers", "alerts", "faults"),
    [
        ("mosquitto", 300, 10),
        pytest.param("bridged", 300, 10, marks=pytest.mark.slow),
        pytest.param("rabbitmq", 300, 10, marks=pytest.mark.slow),
        pytest.param("mosquitto", 10_000, 200, marks=pytest.mark.slow),
    ],
)
def test_the_console_stores_every_alert_and_snapshot_once(tmp_path, brokers, alerts, faults):
    bright_box_model().save(tmp_path / "model.onnx")
    dice = random.Random(7)
    possible = [fault for fault in FAULTS if (fault, brokers) != ("hide messages", "rabbitmq")]
    plan = [possible[number % len(possible)] for number in range(faults)]
    dice.shuffle(plan)

    def held():
        rows = site.read("outbox.sqlite", "SELECT worth, track_id, payload FROM messages")
        return {json.loads(payload)["id"] if worth else (track_id, payload) for worth, track_id, payload in rows}

    def stored():
        rows = site.read("console/history.sqlite", "SELECT id FROM alerts")
        return [*(id for (id,) in rows), *site.read("console/history.sqlite", "SELECT track_id, jpeg FROM snapshots")]

    with ExitStack() as stack:
        servers = start_servers(brokers, tmp_path, stack)
        relay = stack.enter_context(Relay(servers[0].port))
        site = stack.enter_context(closing(Site(tmp_path, servers, relay, "centre@" * (brokers != "rabbitmq"))))
        site.start_console()
        site.start_service()
        run_faults(site, plan, dice)
        wait_until(lambda: site.read("outbox.sqlite", "SELECT sequence FROM state")[0][0] >= alerts, 600)
        site.begin("kill the service", dice)
        site.start_service(alerts=1)
        unconfirmed = "SELECT 1 FROM messages LEFT JOIN deliveries USING (id) WHERE worth AND confirmed_s IS NULL"
        wait_until(lambda: not site.read("outbox.sqlite", unconfirmed) and held() <= set(stored()), 120)
        site.service.terminate()
        assert site.service.wait(30) == 0
        wait_until(lambda: held() <= set(stored()))

    events = [json.loads(text) for (text,) in site.read("console/history.sqlite", "SELECT payload FROM alerts")]
    tracks = {
        kind: Counter(e["data"]["track_id"] for e in events if e["type"].endswith(kind)) for kind in ("new", "end")
    }
    assert len(stored()) == len(set(stored())), "one was stored twice"
    ((epoch, last),) = site.read("outbox.sqlite", "SELECT epoch, sequence FROM state")
    numbers = sorted((event["data"]["epoch"], event["data"]["sequence"]) for event in events)
    assert numbers == [(epoch, number + 1) for number in range(last)], "a number is missing, or was used twice"
    assert tracks["new"] == tracks["end"]
    assert site.read("outbox.sqlite", "SELECT discarded FROM state") == [(0,)]
    snapshots = len(stored()) - len(events)
    assert snapshots > 0.9 * len(tracks["new"])  # a killed service has not yet made the last few
    late = sum(event["data"]["late"] for event in events)
    print(f"alerts={len(events)} new={len(tracks['new'])} {snapshots=} {late=} {dict(Counter(plan))}")


@pytest.mark.slow
def test_what_rabbitmq_lacks_or_changes_is_named(tmp_path, caplog):
    with closing(Server(tmp_path / "broker", "rabbitmq")) as server:
        url = f"{HOST}:{server.port}"
        (finding,) = check_broker(Settings(broker=url, node="pole.example"))
        assert (finding.status, "into drone-edge/default/pole/example" in finding.detail) == ("fail", True)
        with Consumer(Broker.parse(url), session=tmp_path / "session") as consumer:
            consumer.require_subscription()
            assert (consumer.fault, "keeps the session for only 86400 s" in caplog.text) == (None, True)
        with Consumer(Broker.parse(url), group="g") as consumer, pytest.raises(DroneEdgeError, match="no shared"):
            consumer.require_subscription()
