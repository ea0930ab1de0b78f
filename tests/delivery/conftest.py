import threading
from contextlib import closing, contextmanager

import pytest

from drone_edge.broker import Broker, Tls
from drone_edge.core import backoff
from drone_edge.delivery.publisher import Publisher
from drone_edge.delivery.storage import Storage
from tests.support.alerts import BUILDER


@pytest.fixture
def running(broker, tmp_path, monkeypatch):
    """Gives a publisher on its thread, and its outbox."""
    monkeypatch.setattr(backoff, "DELAYS_S", (0.2,))

    @contextmanager
    def run(url=broker.url, *, password=None, tls=None, state_dir=tmp_path, on_stored=lambda _: None, **options):
        with closing(Storage(state_dir)) as storage:
            publisher = Publisher(
                BUILDER.topic, Broker.parse(url, password, tls or Tls()), storage, on_stored, **options
            )
            thread = threading.Thread(target=publisher.run)
            thread.start()
            try:
                yield publisher, storage.outbox
            finally:
                publisher.stop(0)
                thread.join()

    return run
