import pytest

from drone_edge.core import backoff
from tests.support.delivery import publishing


@pytest.fixture
def running(broker, tmp_path, monkeypatch):
    """Gives a publisher on its thread, and its outbox."""
    monkeypatch.setattr(backoff, "DELAYS_S", (0.2,))
    return lambda url=broker.url, state_dir=tmp_path, **options: publishing(url, state_dir, **options)
