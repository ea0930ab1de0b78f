import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from drone_edge.config.settings import Settings
from drone_edge.service import camera_health
from drone_edge.service.model_manager import Reload
from drone_edge.service.node import run_node
from tests.support.media import wait_until
from tests.support.models import bright_box_model


@pytest.fixture
def node(broker, tmp_path, monkeypatch):
    """Starts a node in this process, with a broker that is listened to, and a model that finds white squares."""
    monkeypatch.setattr(camera_health, "MIN_FPS", 0)  # or a busy machine would make any node degraded
    broker.start()
    listener = broker.listen()
    bright_box_model().save(tmp_path / "model.onnx")

    def wait_for_health(condition):
        return wait_until(lambda: next(filter(condition, listener.json("health")[-1:]), None), 60)

    def start(*cameras, **options):
        common = {"model": tmp_path / "model.onnx", "broker": broker.url, "state_dir": tmp_path / "state"}
        settings = Settings(camera=cameras, **common | options)
        stop = threading.Event()
        timings = []
        changed = {}
        reload = Reload(threading.Event(), lambda: settings.model_copy(update=changed))

        def request_reload(**changes):
            changed.clear()
            changed.update(changes)
            reload.requested.set()

        outcome = stack.enter_context(ThreadPoolExecutor(1)).submit(
            run_node, settings, lambda _: None, stop, reload=reload, on_timing=timings.append
        )
        stack.callback(stop.set)
        return SimpleNamespace(
            listener=listener,
            wait_for_health=wait_for_health,
            reload=request_reload,
            stop=stop.set,
            outcome=outcome,
            timings=timings,
        )

    with ExitStack() as stack:
        yield start
