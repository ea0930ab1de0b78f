"""Where the package keeps things, and how it reads and writes them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli

from drone_edge.core.errors import InputError

MAX_TEXT_BYTES = 1_000_000
OUTBOX_NAME = "outbox.sqlite"  # in the state folder


def default_state_dir() -> Path:
    """Return the folder that holds the outbox and the engine cache."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "drone-edge"


def share_engines(state_dir: Path, temporary: Path) -> None:
    """Let a temporary state folder use the engines of a permanent one, because they take minutes to build."""
    for folder in (state_dir / "engines", temporary):
        folder.mkdir(parents=True, exist_ok=True)
    (temporary / "engines").symlink_to((state_dir / "engines").resolve())


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path as a user typed it, with `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - unlike Path's, it never raises


def make_folder(folder: Path) -> None:
    """Make a folder for output, or raise `InputError`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot save to {folder}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a UTF-8 text file, or raise `InputError`."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"cannot read {path}: it is over the limit of {limit // 1_000_000} MB")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. Top-level keys may be spelt with hyphens, as options are."""
    try:
        return {key.replace("-", "_"): value for key, value in tomli.loads(read_text(path)).items()}
    except tomli.TOMLDecodeError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except RecursionError:
        raise InputError(f"cannot read {path}: it is nested too deeply") from None


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` only if the block succeeds."""
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
