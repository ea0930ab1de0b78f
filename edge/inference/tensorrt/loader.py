"""Find a model's engine in the cache, or build the best one that works."""

import functools
import importlib.util
import logging
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from weakref import WeakValueDictionary

from filelock import FileLock

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.inference.stopwatch import Stopwatch
from drone_edge.inference.tensorrt import child
from drone_edge.inference.tensorrt.backend import CudaBackend, SharedEngine
from drone_edge.inference.tensorrt.cache import BuiltEngine, read_engine, write_engine
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.inference.tensorrt.variant import Variant, variants_to_try
from drone_edge.model.file import Model
from drone_edge.model.spec import Precision, Size
from drone_edge.plugins import PLUGIN_VERSION, nvrtc

log = logging.getLogger(__name__)

BUILD_VERSION = "1"  # raise it when a change to the graph or the builder's options outdates cached engines
BUILD_TIMEOUT_S = 2 * 3600
CHILD = [sys.executable, "-m", child.__name__]
JETSON_RELEASE = Path("/etc/nv_tegra_release")

_loaded_engines: WeakValueDictionary[tuple[Path, Variant], SharedEngine] = WeakValueDictionary()
_load_lock = threading.Lock()


def is_jetson() -> bool:
    """Return whether this machine runs Jetson Linux."""
    return JETSON_RELEASE.exists()


def has_tensorrt() -> bool:
    """Return whether TensorRT and pycuda are installed, without importing them."""
    return all(importlib.util.find_spec(name) for name in ("tensorrt", "pycuda"))


def describe_platform() -> dict[str, str]:
    """Return all that a plan depends on, besides the model, its input size and its precision."""
    try:
        import tensorrt as trt

        with closing(Gpu()) as gpu:
            plugins = f"{PLUGIN_VERSION}.{nvrtc.sources_digest()[:8]}"
            return {"TensorRT": trt.__version__, "GPU": gpu.name, "plugins": plugins, "recipe": BUILD_VERSION}
    except Exception as error:  # pycuda's errors cannot be named before it imports
        raise DroneEdgeError(f"TensorRT cannot use a GPU here ({error}); see docs/jetson.md") from None


class EngineSlot:
    """The place in the cache for one model and input size. `precision` applies if an engine has to be built."""

    def __init__(self, model: Model, size: Size, state_dir: Path, precision: Precision | None = None) -> None:
        self._model = model
        self._size = size
        self._precision: Precision = precision or ("int8" if model.spec.precision == "int8" else "fp16")
        if self._precision == "int8" and model.spec.precision != "int8":
            raise InputError(f"an INT8 engine needs a model with Q/DQ nodes, and this one is {model.spec.precision}")
        self._platform = describe_platform()
        self.path = state_dir / "engines" / f"{model.digest}-{size[0]}x{size[1]}.engine"

    def provide(self, *, improve: bool = False) -> BuiltEngine:
        """Return the cached engine, or build and cache one.

        With `improve`, each variant that is better than the cached one is tried. If they fail, the old engine stays.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # One build at a time: each needs much memory, and times its kernels on the GPU.
        with FileLock(self.path.with_name("lock")):
            built = read_engine(self.path, self._platform)
            if built is None or improve:
                built = self._build(built)
        for fallback in built.fallbacks:
            log.warning("%s", fallback)
        return built

    def _build(self, old: BuiltEngine | None) -> BuiltEngine:
        failures: list[str] = []
        for variant in variants_to_try(self._precision):
            if old and variant == old.variant:
                return old
            log.info("building a %dx%d engine, %s; this can take minutes", *self._size, variant)
            try:
                built = BuiltEngine(self._build_in_child(variant), variant, failures)
            except DroneEdgeError as error:
                failures.append(f"no engine in {variant}: {error}")
                log.info("failed: %s", error)
            else:
                write_engine(self.path, self._platform, built)
                return built
        raise DroneEdgeError(failures[-1])

    def _build_in_child(self, variant: Variant) -> bytes:
        work = self.path.with_name("building")
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        try:
            job = child.BuildJob(size=self._size, variant=variant, timing_cache=self.path.with_name("timing.cache"))
            (work / "job.json").write_text(job.model_dump_json())
            (work / "model.onnx").write_bytes(self._model.data)
            # The child watches its stdin, and ends when this process closes it or dies.
            with subprocess.Popen([*CHILD, work], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as builder:
                try:
                    status = builder.wait(BUILD_TIMEOUT_S)
                except subprocess.TimeoutExpired:
                    builder.kill()
                    raise DroneEdgeError("the builder hung") from None
            if (work / "error").exists():
                raise DroneEdgeError((work / "error").read_text())
            if status:
                raise DroneEdgeError(f"the builder crashed with status {status}")
            return (work / "plan").read_bytes()
        finally:
            shutil.rmtree(work)


def open_engine_backend(
    model: Model,
    size: Size,
    state_dir: Path,
    stopwatch: Stopwatch | None = None,
    awaiting_engine: threading.Event | None = None,
) -> tuple[CudaBackend, Variant]:
    """Open a GPU back end. Back ends of one model and size share an engine, for as long as any of them is open.

    `awaiting_engine` is set while the engine is fetched from the cache or built.
    """
    slot = EngineSlot(model, size, state_dir)
    awaiting = awaiting_engine or threading.Event()
    from drone_edge.inference.tensorrt.runtime import TensorRtEngine

    def open_backend(built: BuiltEngine) -> tuple[CudaBackend, Variant]:
        def load() -> SharedEngine:
            key = (slot.path, built.variant)
            shared = _loaded_engines.get(key)
            if shared is None:
                engine = TensorRtEngine(built.plan, plugins=built.variant.plugins)
                shared = SharedEngine(engine, uploader)
                _loaded_engines[key] = shared
            return shared

        with _load_lock:
            uploader = _uploader()
            backend = CudaBackend(model.spec, size, Gpu(), load, stopwatch)
        backend.fallbacks += built.fallbacks
        return backend, built.variant

    def provide() -> BuiltEngine:
        awaiting.set()
        try:
            return slot.provide()
        finally:
            awaiting.clear()

    built = provide()
    try:
        return open_backend(built)
    except DroneEdgeError as error:
        log.warning("rebuilding %s: %s", slot.path.name, error)
        slot.path.unlink(missing_ok=True)
        return open_backend(provide())


@functools.cache
def _uploader() -> Uploader:
    return Uploader(Gpu())
