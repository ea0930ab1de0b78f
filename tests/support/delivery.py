"""A node's delivery without its cameras, and a centre to deliver to."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

from drone_edge.broker import Broker
from drone_edge.centre.consumer import Consumer
from drone_edge.centre.messages import Alert, Gap, Snapshot
from drone_edge.config.settings import Settings
from drone_edge.contract import Health, utc
from drone_edge.delivery.outbox import MAX_BYTES, Outbox
from drone_edge.delivery.publisher import Publisher
from drone_edge.delivery.storage import Storage
from tests.support.media import wait_until

NAMES = {"site": "airport", "node": "north-3"}


@contextmanager
def publishing(url, state_dir, on_stored=lambda _: None, health_s=None, **options):
    """Yields a publisher on its thread, and its outbox. With `health_s` it reports its health that often."""
    settings = Settings(broker=url, state_dir=state_dir, **NAMES | options)
    publisher = Publisher(settings, settings.secured_broker(), on_stored)
    stop = threading.Event()

    def report():
        while health_s and not stop.wait(health_s):
            own = {"status": "ok", "causes": [], "time": utc(0), "cameras": {}, "temperatures_c": {}}
            publisher.retain("health", Health(**own, **publisher.health_fields()).model_dump_json())

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(publisher.run), pool.submit(report)]
        try:
            yield publisher, publisher.outbox
        finally:
            stop.set()
            publisher.stop(0)
            for thread in threads:
                thread.result()


@contextmanager
def consuming(url, session, **options):
    """Yields the `sequences`, `snapshots` and `gaps` that a consumer on its thread has read, and the `consumer`."""
    stop = threading.Event()

    def read():
        for message in consumer.messages(stop):
            match message:
                case Alert():
                    got.sequences.append(message.event.data.sequence)
                case Snapshot():
                    got.snapshots[message.track_id] = message.jpeg
                case Gap():
                    got.gaps.append((message.first, message.last))

    with Consumer(Broker.parse(url), session=session, everything=True, **options) as consumer:
        got = SimpleNamespace(sequences=[], snapshots={}, gaps=[], consumer=consumer)
        consumer.require_subscription(60)
        with ThreadPoolExecutor() as pool:
            reading = pool.submit(read)
            try:
                yield got
            finally:
                stop.set()
                reading.result()


def opened(state_dir, max_bytes=MAX_BYTES):
    return closing(Storage(Outbox(max_bytes), state_dir, wake=lambda: None))


def step(storage):
    storage.poll()
    storage.save()


def settle(storage):
    """Wait until the disk has everything, or has failed."""
    while not (step(storage) or storage.fault or storage.synced_id == storage.outbox.last_id):
        for worker in (storage._writer, storage._syncer):
            worker.poll(wait=True)


def contents(storage):
    """The alerts that the outbox holds, oldest first."""
    entries = storage.outbox.entries.values()
    wait_until(lambda: step(storage) or not storage.fetch([entry for entry in entries if not entry.is_snapshot]))
    return [json.loads(entry.payload) for entry in entries if not entry.is_snapshot]


def receipt(**fields):
    return json.dumps({"type": "receipt", "session": "s1", "consumer": "a test"} | fields)
