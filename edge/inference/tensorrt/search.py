"""Search a network's variants for its fastest engine, one build at a time."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.tensorrt import system
from drone_edge.inference.tensorrt.build_process import BuilderCrashError, run_builder
from drone_edge.inference.tensorrt.cache import BuiltEngine, EngineCache
from drone_edge.inference.tensorrt.child import BuildJob, BuildResult
from drone_edge.inference.tensorrt.network import Network
from drone_edge.inference.tensorrt.variant import Variant

log = logging.getLogger(__name__)

TIE = 1.05  # within this ratio of times, the engine with plugins wins


class EngineSearch:
    """Builds the variants that have not been tried, and keeps the fastest engine in the cache."""

    def __init__(self, network: Network, state_dir: Path) -> None:
        platform = system.describe_platform()
        self._network = network
        self._root = state_dir / "engines"
        self.families = network.variants(platform["TensorRT"])
        self.cache = EngineCache(self._root, network, platform)

    def next_variant(self) -> Variant | None:
        """Return the variant to build next, or None if none is due."""
        records = self.cache.records()
        for family in self.families:
            for group in family:
                for variant in group:
                    if str(variant) not in records or records[str(variant)].is_due:
                        return variant
                if any(not records[str(variant)].failure for variant in group):
                    break
        return None

    def failures(self) -> list[str]:
        """Return why each variant that failed did so."""
        return [f"no engine in {name}: {item.failure}" for name, item in self.cache.records().items() if item.failure]

    def forget(self, *, failures: bool) -> None:
        """Forget the builds that failed, or else those that succeeded, so that they are due again."""
        records = self.cache.records()
        kept = {name: record for name, record in records.items() if bool(record.failure) != failures}
        if kept != records:
            self.cache.write_records(kept)

    def build_all(self) -> None:
        """Build every variant that has not yet succeeded."""
        self.forget(failures=True)
        if self.cache.read_engine() is None:
            self.forget(failures=False)
        while self.build_next(threading.Event()):
            pass

    def build_next(self, stop: threading.Event, on_start: Callable[[Variant], None] = lambda _: None) -> bool:
        """Build the next variant, once no other build is running. Return False if none is due, or on `stop`."""
        if self.next_variant() is None:
            return False
        self.cache.folder.mkdir(parents=True, exist_ok=True)
        # One build at a time: each needs much memory, and times its kernels on the GPU.
        lock = FileLock(self._root / "lock")
        records = self.cache.records()
        while not stop.is_set():
            try:
                with lock.acquire(timeout=0.2):
                    # If another process has built meanwhile, the caller should first look at its engine.
                    if self.cache.records() == records and (variant := self.next_variant()):
                        on_start(variant)
                        self._build(variant, stop)
                    return True
            except Timeout:
                continue
        return False

    def _build(self, variant: Variant, stop: threading.Event) -> None:
        log.info("building an engine: %s, %s; this can take minutes", self._network.name, variant)
        rival = self.cache.read_engine()
        job = BuildJob(self._network, variant, self._root / "timing.cache", rival)
        try:
            result = run_builder(job, self._root / "building", self.cache.log_path(variant), stop)
        except DroneEdgeError as error:
            log.warning("no engine in %s: %s; the log is %s", variant, error, self.cache.log_path(variant))
            self.cache.record_failure(variant, str(error), is_crash=isinstance(error, BuilderCrashError))
            return
        if result:
            is_kept = rival is None or _beats(variant, rival.variant, result)
            log.info("%s takes %.2f ms, and is %s", variant, 1000 * result.inference_s, "kept" if is_kept else "slower")
            if is_kept:
                self.cache.write_engine(BuiltEngine(result.plan, variant))
            self.cache.record_success(variant, 1000 * result.inference_s)


def _beats(variant: Variant, rival: Variant, result: BuildResult) -> bool:
    return result.inference_s < result.rival_s * TIE ** (variant.plugins - rival.plugins)
