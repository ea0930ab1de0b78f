"""Keep one camera's masks, zones and pose, and take changes to them from the console and the config file."""

import hashlib
import logging
import threading
import uuid
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from drone_edge.config.settings import Settings, TypedPose
from drone_edge.contract import MAX_TEXT
from drone_edge.core.errors import InputError, describe
from drone_edge.core.options import Remote
from drone_edge.core.zones import Zoning
from drone_edge.service.stored_setup import KEYS, Edit, SetupFile, StoredSetup, file_values
from drone_edge.setup_contract import Applied, CameraSetup, SetupChange, SetupUndo, SetupValues

log = logging.getLogger(__name__)

# Takes the old values, the new ones, and whether the pose has just been given, rather than gone back to.
ApplySetup = Callable[[SetupValues, SetupValues, bool], None]


class RefusedError(Exception):
    """A centre's request is refused. The `reason` is one of `CameraRefusal`'s."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class _TypedValues(Zoning):
    pose: TypedPose | None = None


class SetupManager:
    """Holds one camera's setup. Its methods wait for the disk, but any thread may read `values` and `fault` at once.

    `apply` is told of each later change of `values`.
    """

    def __init__(self, camera: str, settings: Settings, apply: ApplySetup) -> None:
        self._camera = camera
        self._can_change = settings.remote == Remote.SETUP
        self._apply = apply
        self._file = SetupFile(settings.state_dir, camera)
        self._lock = threading.Lock()
        self._read_fault: str | None = None
        self._write_fault: str | None = None
        self._revision = _new_revision()  # never stored, so no wiped or restored state folder can bring one back
        self._is_stored = False
        self._setup = StoredSetup(file_values=file_values(settings, camera))
        self._load()
        self._take_file(file_values(settings, camera))
        self.values = self._setup.values
        for key, each in self._setup.from_console.items():
            log.info("%s: `%s` is as %s set it in the console, not as in the config file", camera, key, each.by)

    @property
    def fault(self) -> str | None:
        """Why the stored setup cannot be read or written."""
        return self._read_fault or self._write_fault

    def describe(self) -> CameraSetup:
        with self._lock:
            setup = self._setup
            steps = setup.undo_steps
            return CameraSetup(
                camera=self._camera,
                revision=self._revision,
                can_change=self._can_change,
                values=self.values,
                file_values=setup.file_values,
                from_console=setup.from_console,
                overruled=setup.overruled,
                masked_fraction=self.values.masked_fraction,
                history=setup.history,
                undoable=steps[-1].entry.model_copy(update={"keys": list(steps[-1].before)}) if steps else None,
                fault=self.fault and self.fault[:MAX_TEXT],
            )

    def reload(self, settings: Settings) -> None:
        """Take the config file's present values, and try again to read or write a stored setup that has failed."""
        with self._lock:
            before = self._setup
            if self._read_fault:
                self._load()
            self._take_file(file_values(settings, self._camera))
            if self._setup is not before:
                self._revision = _new_revision()
                self._put_into_force(is_pose_new=self._setup.file_values.pose != before.file_values.pose)

    def edit(self, request: SetupChange | SetupUndo) -> Applied:
        """Store a change or an undo, and put it into force. Raise `RefusedError` if nothing has changed."""
        if not self._can_change:
            raise RefusedError("view only", 'to take changes, set remote = "setup" in its config, and restart it')
        digest = hashlib.sha256(request.model_dump_json(exclude={"session"}).encode()).hexdigest()
        with self._lock:
            if earlier := next((edit for edit in self._setup.edits if edit.digest == digest), None):
                return Applied(revision=earlier.revision)
            if request.revision != self._revision:
                raise RefusedError("stale", "the setup has changed or the node has restarted; read the setup again")
            revision = _new_revision()
            setup = self._edited(request).with_edit(Edit(digest=digest, revision=revision))
            try:
                self._save(setup)
            except OSError as error:
                raise RefusedError("not stored", f"the node cannot store the change: {error.strerror}") from None
            self._setup = setup
            self._revision = revision
            entry = setup.history[-1]
            log.info("%s: %s of %s by %s", self._camera, entry.action, ", ".join(entry.keys) or "nothing", entry.by)
            self._put_into_force(is_pose_new=isinstance(request, SetupChange) and "pose" in request.values)
            return Applied(revision=revision)

    def _edited(self, request: SetupChange | SetupUndo) -> StoredSetup:
        if not request.by:
            raise RefusedError("bad request", "by: a change needs the name of a person")
        if isinstance(request, SetupChange):
            return self._setup.with_change(_checked_values(request, self._setup.file_values), request.by)
        if not self._setup.undo_steps:
            raise RefusedError("nothing to undo", "there is no change that can be undone")
        return self._setup.with_undo(request.by)

    def _put_into_force(self, *, is_pose_new: bool) -> None:
        old = self.values
        self.values = self._setup.values
        self._apply(old, self.values, is_pose_new and self.values.pose is not None)

    def _load(self) -> None:
        try:
            stored = self._file.load()
        except InputError as error:
            self._read_fault = f"the console's changes are not in force: {error}"
            log.error("%s: %s", self._camera, self._read_fault)
        else:
            self._read_fault = None
            self._is_stored = stored is not None
            self._setup = stored or self._setup

    def _take_file(self, values: SetupValues) -> None:
        before = self._setup
        self._setup = before.with_file(values)
        if self._setup is not before:
            log.info("%s: the config file has changed %s", self._camera, ", ".join(self._setup.history[-1].keys))
        for key, lost in self._setup.overruled.items():
            if key in before.from_console:
                log.warning("%s: the config file's new `%s` replaces what %s had set", self._camera, key, lost.by)
        if self._is_stored and (self._setup is not before or self._write_fault):
            try:
                self._save(self._setup)
            except OSError as error:
                self._write_fault = f"its setup cannot be stored ({error.strerror})"

    def _save(self, setup: StoredSetup) -> None:
        self._file.save(setup, is_damaged=bool(self._read_fault))
        self._is_stored = True
        self._read_fault = None
        self._write_fault = None


def _checked_values(change: SetupChange, in_file: SetupValues) -> dict[str, Any]:
    """Return the new value of each key that a change names."""
    keys = [*change.values, *change.use_file]
    if unknown := [key for key in keys if key not in KEYS]:
        raise RefusedError("bad request", f"{unknown[0]!r} cannot be changed; the keys are {', '.join(KEYS)}")
    if not keys or len(set(keys)) < len(keys):
        raise RefusedError("bad request", "a change names at least one key, and each key only once")
    try:
        given = _TypedValues.model_validate(change.values).model_dump(mode="json", include=set(change.values))
    except ValidationError as error:
        raise RefusedError("bad request", describe(error)) from None
    return given | in_file.model_dump(mode="json", include=set(change.use_file))


def _new_revision() -> str:
    return uuid.uuid4().hex
