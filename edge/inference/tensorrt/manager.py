"""Keep a network's best engine loaded, while better ones are built in the background."""

import logging
import threading
import time
from pathlib import Path
from typing import ClassVar

from drone_edge.core.backoff import backoff_s
from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.tensorrt.cache import BuiltEngine
from drone_edge.inference.tensorrt.network import Network
from drone_edge.inference.tensorrt.search import EngineSearch
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.inference.tensorrt.worker import EngineWorker

log = logging.getLogger(__name__)

LOAD_ATTEMPTS = 4
RECHECK_S = 60.0  # how often a failure, or a change that another process made, is looked at again


class EngineManager:
    """Loads and builds one network's engines on a thread of its own. All who use that network share one manager.

    Any thread may read `engine`, which is replaced when a faster one has been proved.
    """

    _lock: ClassVar[threading.Lock] = threading.Lock()
    _managers: ClassVar[dict[tuple[str, str, Path], "EngineManager"]] = {}

    def __init__(self, network: Network, state_dir: Path, keeps_building: bool, may_build: bool) -> None:
        self.engine: EngineWorker | None = None
        self.building: Variant | None = None
        self.failure: str | None = None  # why there is no engine, once all that can be done has been tried
        self.fallbacks: list[str] = []  # why the engine has a worse precision than intended
        self._network = network
        self._state_dir = state_dir
        self._keeps_building = keeps_building
        self._may_build = may_build
        self._users = 0
        self._search: EngineSearch | None = None
        self._loaded_stamp: tuple[int, int] | None = None
        self._load_failure: str | None = None
        self._has_rebuilt = False
        self._answered = threading.Event()  # set once there is an engine or a failure
        self._stop = threading.Event()
        threading.Thread(target=self._run, name="engines", daemon=True).start()

    @classmethod
    def acquire(
        cls, network: Network, state_dir: Path, *, keeps_building: bool, may_build: bool = True
    ) -> "EngineManager":
        """Return the network's manager, which must later be released.

        Without `keeps_building` it stops at the first engine that works. Without `may_build` it only reads the cache.
        """
        key = network.digest, network.name, state_dir
        with cls._lock:
            if key not in cls._managers:
                cls._managers[key] = cls(network, state_dir, keeps_building, may_build)
            manager = cls._managers[key]
            manager._users += 1
            return manager

    def release(self) -> None:
        """Give the manager back. The last user's release ends any build, and frees the engine."""
        with self._lock:
            self._users -= 1
            if not self._users:
                del self._managers[self._network.digest, self._network.name, self._state_dir]
                self._stop.set()
                self.engine = None

    def wait(self) -> None:
        """Wait until there is an engine, or a `failure`."""
        self._answered.wait()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                failure = self._load_and_build()
            except Exception as error:  # no GPU, a full disk or a bug must not end the retries, or pass in silence
                failure = str(error) or repr(error)
            self.building = None
            if failure and failure != self.failure and self._may_build and not self._stop.is_set():
                log.warning("TensorRT, %s: %s", self._network.name, failure)
            self.failure = failure
            self._answered.set()
            if not self._keeps_building:
                return
            self._stop.wait(RECHECK_S)

    def _load_and_build(self) -> str | None:
        """Load the best engine, and build each variant that is due. Return why there is no engine, if there is none."""
        if self._search is None:
            self._search = EngineSearch(self._network, self._state_dir)
            for earlier in self._search.failures():
                log.warning("%s", earlier)
        search = self._search
        while True:
            self._load_newest(search)
            is_satisfied = self.engine is not None and not self._keeps_building
            if is_satisfied or not self._may_build or not search.build_next(self._stop, self._note_build):
                break
            self.building = None
        self.fallbacks = self._precision_fallbacks(search)
        return None if self.engine else self._load_failure or "".join(search.failures()[:1]) or "no engine is cached"

    def _note_build(self, variant: Variant) -> None:
        self.building = variant

    def _load_newest(self, search: EngineSearch) -> None:
        """Load the cached engine, unless it is the one that is loaded."""
        path = search.cache.engine_path
        stamp = (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
        if stamp and stamp == self._loaded_stamp:
            return
        built = search.cache.read_engine()
        engine = self._load(built) if built else None
        if engine is None:
            # The file stays: the builder replaces it only with an engine that has been proved.
            if self._may_build and not (built and self._has_rebuilt):
                search.forget(failures=False)
            self._has_rebuilt |= built is not None
            return
        self._loaded_stamp = stamp
        with self._lock:
            self.engine = None if self._stop.is_set() else engine
            in_use = [each._search.cache.folder for each in self._managers.values() if each._search]
        log.info("using the engine %s, %s", self._network.name, engine.variant)
        self.failure = None
        self.fallbacks = self._precision_fallbacks(search)
        self._answered.set()
        search.cache.remove_unused(in_use)

    def _load(self, built: BuiltEngine) -> EngineWorker | None:
        """Load an engine. It gets several tries, since a lack of memory often passes."""
        for attempt in range(LOAD_ATTEMPTS):
            if attempt:
                time.sleep(backoff_s(attempt - 1))
            try:
                engine = EngineWorker(self._network, built.plan, built.variant)
            except Exception as error:  # the errors of CUDA's libraries share no other base
                self._load_failure = str(error) if isinstance(error, DroneEdgeError) else f"it does not load: {error}"
            else:
                self._load_failure = None
                return engine
        return None

    def _precision_fallbacks(self, search: EngineSearch) -> list[str]:
        """Return the failures that cost speed: of FP16 if FP32 runs, and of a family that has given no engine."""
        records = search.cache.records()
        runs_fp32 = self.engine is not None and self.engine.variant.precision == "fp32"
        fallbacks = []
        for family in search.families:
            reasons = [records.get(str(variant)) for group in family for variant in group]
            first = family[0][0]
            has_failed = all(record and record.failure for record in reasons) or (runs_fp32 and not first.is_int8)
            if has_failed and reasons[0] and reasons[0].failure:
                fallbacks.append(f"no engine in {first}: {reasons[0].failure}")
        return fallbacks
