"""Load and save the cameras' usual views, on a thread of its own so that a slow disk holds up no camera."""

import copy
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from drone_edge.camera.sight.check import SightCheck
from drone_edge.camera.sight.store import ViewFile

log = logging.getLogger(__name__)

POLL_S = 0.25
SAVE_EVERY_S = 900.0


class ViewKeeper:
    """Saves each view now and then, when it changes and at the end. It also acts on `drone-edge accept-view`."""

    def __init__(self, checks: Mapping[str, tuple[SightCheck, ViewFile]]) -> None:
        self.fault: str | None = None
        self._checks = dict(checks)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._saved: dict[str, tuple[object, float]] = {}  # what was true of each camera when it was saved, and when
        for check, file in checks.values():
            check.usual = file.load()

    def run(self) -> None:
        """Keep the files up to date until `stop`."""
        while not self._stopped.is_set():
            self._poll(is_last=False)
            self._stopped.wait(POLL_S)
        self._poll(is_last=True)

    def stop(self) -> None:
        self._stopped.set()

    def change_pose(self, name: str, file: ViewFile, *, is_new: bool) -> None:
        """Keep a camera's view in the file of another pose. Any thread may call it, and waits for the disk.

        A new pose was found for the present view, which is therefore accepted. An earlier pose is no such evidence.
        If the camera had moved away from that one, it gets that pose's view back, and so counts as moved again.
        """
        with self._lock, self._noting_fault():
            check, old_file = self._checks[name]
            self._checks[name] = check, file
            usual = check.usual
            was_aimed = check.judgement.is_aimed and not usual.has_moved
            if is_new:
                check.accept_view()
            elif was_aimed and (earlier := file.before_move.load()).unseen_s:
                check.change_usual(earlier)
            self._save(name, check, file)
            if is_new and not was_aimed:
                old_file.before_move.save(copy.deepcopy(usual))

    def _poll(self, *, is_last: bool) -> None:
        for name in self._checks:
            with self._lock, self._noting_fault():
                check, file = self._checks[name]
                if file.acceptance.exists():
                    log.info("%s: its present view has been accepted", name)
                    check.accept_view()
                    self._save(name, check, file)
                    file.acceptance.unlink()
                elif is_last or self._is_due(name, check):
                    self._save(name, check, file)

    @contextmanager
    def _noting_fault(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.fault = f"a camera's usual view cannot be stored ({error.strerror})"

    def _is_due(self, name: str, check: SightCheck) -> bool:
        summary, saved_s = self._saved.get(name, (None, 0.0))
        return summary != _summary(check) or time.monotonic() - saved_s > SAVE_EVERY_S

    def _save(self, name: str, check: SightCheck, file: ViewFile) -> None:
        self._saved[name] = _summary(check), time.monotonic()
        file.save(copy.deepcopy(check.usual))
        self.fault = None


def _summary(check: SightCheck) -> object:
    """Return what a restart must not forget. The first minutes of learning count, each as long as all before it."""
    usual = check.usual
    return check.view in ("ok", "frozen"), usual.has_moved, int(min(usual.recent.age_s, SAVE_EVERY_S)).bit_length()
