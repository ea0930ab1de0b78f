"""Keep engines on the disk, with a record of the builds that were tried.

Each model has a folder for each platform. In it, a network has `NAME.engine`, `NAME.json` and the logs of its builds.
"""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from drone_edge.files import replacing
from drone_edge.inference.tensorrt.network import Network
from drone_edge.inference.tensorrt.variant import Variant

log = logging.getLogger(__name__)

KEPT_FOLDERS = 6  # a model and the verifier each have one, so this is enough for a rollback or two
RETRY_CRASH_S = 600.0  # a crash or a hang is often a lack of memory that passes
RETRY_ERROR_S = 86_400.0
MAX_RETRY_S = 7 * 86_400.0


@dataclass(frozen=True)
class BuiltEngine:
    """A serialised engine, and which variant it is."""

    plan: bytes
    variant: Variant


class BuildRecord(BaseModel):
    """The outcome of the latest build of one variant."""

    failure: str | None = None
    failures: int = 0  # in a row
    failed_unix_s: float = 0.0
    retry_after_s: float = 0.0
    inference_ms: float | None = None

    @property
    def is_due(self) -> bool:
        """Whether a failed build should be tried again. A clock that has jumped far back counts as time passed."""
        return bool(self.failure) and abs(time.time() - self.failed_unix_s) >= self.retry_after_s


class _Header(BaseModel):
    """The first line of an engine file."""

    variant: Variant
    sha256: str


_Records = TypeAdapter(dict[str, BuildRecord])


class EngineCache:
    """The files of one network on one platform."""

    def __init__(self, root: Path, network: Network, platform: dict[str, str]) -> None:
        platform_digest = hashlib.sha256(json.dumps(platform, sort_keys=True).encode()).hexdigest()[:8]
        self.folder = root / f"{network.digest}-{platform_digest}"
        self.engine_path = self.folder / f"{network.name}.engine"
        self._records_path = self.folder / f"{network.name}.json"

    def log_path(self, variant: Variant) -> Path:
        return self.folder / f"{self.engine_path.stem}-{str(variant).replace(' ', '-')}.log"

    def read_engine(self) -> BuiltEngine | None:
        """Return the best engine so far, or None if there is none or its file is damaged."""
        if not self.engine_path.exists():
            return None
        line, _, plan = self.engine_path.read_bytes().partition(b"\n")
        with suppress(ValidationError):
            header = _Header.model_validate_json(line)
            if header.sha256 == hashlib.sha256(plan).hexdigest():
                return BuiltEngine(plan, header.variant)
        log.warning("%s is damaged, and will be built again", self.engine_path)
        return None

    def write_engine(self, built: BuiltEngine) -> None:
        """Replace the engine in one step, so that a power cut leaves the old one or the new."""
        header = _Header(variant=built.variant, sha256=hashlib.sha256(built.plan).hexdigest())
        with replacing(self.engine_path) as partial:
            partial.write_bytes(header.model_dump_json().encode() + b"\n" + built.plan)

    def records(self) -> dict[str, BuildRecord]:
        """Return the outcome of each variant that has been tried, by its name."""
        try:
            return _Records.validate_json(self._records_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return {}

    def write_records(self, records: dict[str, BuildRecord]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._records_path) as partial:
            partial.write_bytes(_Records.dump_json(records, indent=1))

    def record_success(self, variant: Variant, inference_ms: float) -> None:
        self.write_records(self.records() | {str(variant): BuildRecord(inference_ms=inference_ms)})

    def record_failure(self, variant: Variant, reason: str, *, is_crash: bool) -> None:
        """Note a failed build. The wait before the next try grows with each failure."""
        records = self.records()
        failures = records.get(str(variant), BuildRecord()).failures
        wait_s = min((RETRY_CRASH_S if is_crash else RETRY_ERROR_S) * 4 ** min(failures, 9), MAX_RETRY_S)
        record = BuildRecord(failure=reason, failures=failures + 1, failed_unix_s=time.time(), retry_after_s=wait_s)
        self.write_records(records | {str(variant): record})

    def remove_unused(self, in_use: Collection[Path]) -> None:
        """Mark this folder as the newest, and delete all but the newest few. Folders in `in_use` always stay."""
        root = self.folder.parent
        with suppress(OSError):  # a disk that takes no writes can still run its engines
            # Counted on from the newest, as the clock may have gone back.
            entries = [path for path in root.iterdir() if path.suffix == ".engine" or "-" in path.name]
            newest_s = max(time.time(), *(path.stat().st_mtime + 1 for path in entries))
            os.utime(self.folder, (newest_s, newest_s))
            for path in sorted(entries, key=lambda path: path.stat().st_mtime)[:-KEPT_FOLDERS]:
                if path.is_file():
                    path.unlink()
                elif path not in in_use:
                    shutil.rmtree(path)
