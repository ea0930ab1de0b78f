import ctypes
import os
import signal
from contextlib import ExitStack, closing
from getpass import getuser
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.plugins import nvrtc
from tests.support import host_cuda

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")
_PILLOW_OPEN = Image.open
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with Ctrl-C ignored


@pytest.fixture(autouse=True, scope="session")
def compiled_kernels(request, tmp_path_factory):
    """All the workers and their child processes share them, as each takes seconds to compile."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if hasattr(request.config, "workerinput") else own) / "kernels"
    folder.mkdir(exist_ok=True)
    os.environ[host_cuda.CACHE_VARIABLE] = str(folder)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(1800))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            pytest.skip("no NVIDIA GPU")


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def make_gpu(request, monkeypatch):
    """Runs a test twice: on a GPU, and with the kernels compiled for the host."""
    if request.param == "cuda":
        return Gpu
    monkeypatch.setattr(nvrtc, "load", host_cuda.load)
    return host_cuda.HostGpu


@pytest.fixture
def gpu(make_gpu):
    gpu = make_gpu()
    with gpu:
        yield gpu
    gpu.close()


@pytest.fixture(autouse=True, scope="session")
def private_journals(tmp_path_factory):
    """A node's journal outlives it, and in /dev/shm it would outlive the test run too."""
    os.environ["DRONE_EDGE_JOURNAL_DIR"] = str(tmp_path_factory.mktemp("journals"))


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    """No test reads the user's settings, or writes to the user's state folder."""
    for name in [name for name in os.environ if name.startswith("DRONE_EDGE_") and name != "DRONE_EDGE_JOURNAL_DIR"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(autouse=True)
def plain_pillow(monkeypatch):
    """Importing Ultralytics, an oracle of the export tests, replaces `Image.open` for the whole process."""
    monkeypatch.setattr(Image, "open", _PILLOW_OPEN)


@pytest.fixture
def broker(tmp_path):
    """A free port's `url`, with `start` to run Mosquitto on it and `listen` to record what passes."""
    from drone_edge.demo.mosquitto import free_port, mosquitto
    from tests.support.mqtt import Listener

    port = free_port()
    url = f"mqtt://127.0.0.1:{port}"
    with ExitStack() as stack:
        yield SimpleNamespace(
            url=url,
            port=port,
            start=lambda settings="": stack.enter_context(mosquitto(tmp_path, port, f"user {getuser()}\n{settings}")),
            listen=lambda *topic: stack.enter_context(closing(Listener(url, *topic))),
        )
