"""The console's changes to one camera's setup: which of them stand, how they are undone, and their file."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, ValidationError

from drone_edge.config.settings import Settings
from drone_edge.contract import utc
from drone_edge.core.errors import InputError, describe
from drone_edge.files import read_text, replacing, sync_folder
from drone_edge.setup_contract import MAX_HISTORY, MAX_UNDOS, ConsoleValue, HistoryEntry, SetupKey, SetupValues

KEYS: tuple[str, ...] = get_args(SetupKey)
_MAX_FILE_BYTES = 10_000_000

Overrides = dict[str, ConsoleValue | None]  # by key; None stands for the config file's value


class Edit(BaseModel):
    """A request that has been applied."""

    digest: str
    revision: str  # the one that it made


class UndoStep(BaseModel):
    """A change, and what its keys were before it."""

    entry: HistoryEntry
    before: Overrides


class StoredSetup(BaseModel):
    """One camera's setup. Each method returns a new one, which the caller stores before it takes effect."""

    format_version: Literal[1] = 1
    file_values: SetupValues  # as they were last seen
    from_console: dict[str, ConsoleValue] = Field(default={})
    overruled: dict[str, ConsoleValue] = Field(default={})
    history: list[HistoryEntry] = Field(default=[])
    undo_steps: list[UndoStep] = Field(default=[])
    edits: list[Edit] = Field(default=[])

    @property
    def values(self) -> SetupValues:
        """What is in force."""
        changed = {key: each.value for key, each in self.from_console.items()}
        return SetupValues.model_validate(self.file_values.model_dump() | changed)

    def with_file(self, new: SetupValues) -> "StoredSetup":
        """Take the config file's values. A key that has another value there loses its change and its undo steps."""
        keys = [key for key in KEYS if getattr(new, key) != getattr(self.file_values, key)]
        if not keys:
            return self
        values = self.values
        lost = {key: self.from_console[key] for key in keys if key in self.from_console}
        conflicts = {key: each for key, each in lost.items() if getattr(values, key) != getattr(new, key)}
        steps = [UndoStep(entry=step.entry, before=_without(step.before, keys)) for step in self.undo_steps]
        return self._with(
            _entry("file", keys, None),
            dict.fromkeys(keys),
            file_values=new,
            overruled=_without(self.overruled, keys) | conflicts,
            undo_steps=[step for step in steps if step.before],
        )

    def with_change(self, new: Mapping[str, Any], by: str) -> "StoredSetup":
        """Give keys new values, which are as `SetupValues` dumps them to JSON. The file's own value is no change."""
        present = self.values.model_dump(mode="json")
        in_file = self.file_values.model_dump(mode="json")
        entry = _entry("change", [key for key in new if new[key] != present[key]], by)
        after = {
            key: None if new[key] == in_file[key] else ConsoleValue(by=by, time=entry.time, value=new[key])
            for key in entry.keys
        }
        step = UndoStep(entry=entry, before={key: self.from_console.get(key) for key in after})
        steps = [*self.undo_steps, step][-MAX_UNDOS:] if after else self.undo_steps
        return self._with(entry, after, overruled=_without(self.overruled, list(new)), undo_steps=steps)

    def with_undo(self, by: str) -> "StoredSetup":
        """Take back the last of `undo_steps`."""
        *earlier, step = self.undo_steps
        return self._with(_entry("undo", list(step.before), by), step.before, undo_steps=earlier)

    def with_edit(self, edit: Edit) -> "StoredSetup":
        """Remember a request, so that a repeat of it is known."""
        return self.model_copy(update={"edits": [*self.edits, edit][-MAX_HISTORY:]})

    def _with(self, entry: HistoryEntry, overrides: Overrides, **fields: Any) -> "StoredSetup":
        from_console = {key: each for key, each in (self.from_console | overrides).items() if each}
        history = [*self.history, entry][-MAX_HISTORY:]
        return self.model_copy(update={"from_console": from_console, "history": history, **fields})


class SetupFile:
    """The file of one camera's setup, in the state folder."""

    def __init__(self, state_dir: Path, camera: str) -> None:
        self.path = state_dir / "setup" / f"{camera}.json"

    def load(self) -> StoredSetup | None:
        """Return the stored setup, or None if there is no file. Raise `InputError` if it cannot be used."""
        try:
            self.path.lstat()
            stored = StoredSetup.model_validate_json(read_text(self.path, _MAX_FILE_BYTES))
            _ = stored.values
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        except ValidationError as error:
            raise InputError(f"cannot read {self.path}: {describe(error)}") from None
        return stored

    def save(self, stored: StoredSetup, *, is_damaged: bool = False) -> None:
        """Write the setup so that it survives a power cut. A damaged file is kept beside it."""
        self.path.parent.mkdir(exist_ok=True)
        with replacing(self.path) as partial:
            partial.write_text(stored.model_dump_json(), "utf-8")
            if is_damaged and self.path.exists():
                self.path.replace(f"{self.path}.damaged")
        for folder in (self.path.parent, self.path.parent.parent):
            sync_folder(folder)


def file_values(settings: Settings, camera: str) -> SetupValues:
    """Return what the config says of a camera's setup."""
    return SetupValues.model_validate(settings.camera_named(camera).model_dump(include=set(KEYS)))


def read_setup(settings: Settings, camera: str) -> StoredSetup:
    """Return the setup that a service with these settings has in force. Nothing is written."""
    values = file_values(settings, camera)
    stored = SetupFile(settings.state_dir, camera).load()
    return stored.with_file(values) if stored else StoredSetup(file_values=values)


def _entry(action: str, keys: list[str], by: str | None) -> HistoryEntry:
    return HistoryEntry(action=action, keys=keys, by=by, time=utc(time.time()))


def _without(table: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
