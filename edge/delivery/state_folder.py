"""Keep two services from sharing a state folder."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError, InputError


def lock_folder(state_dir: Path) -> int:
    """Lock the folder itself, and return its descriptor. Unlike a lock file, this works on a full or read-only disk."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(state_dir, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot use the state folder {state_dir}: {error.strerror}") from None
    with ExitStack() as on_failure:
        on_failure.callback(os.close, folder)
        if not os.access(state_dir, os.W_OK) and not os.fstatvfs(folder).f_flag & os.ST_RDONLY:
            raise InputError(f"cannot use the state folder {state_dir}: this user may not write to it")
        if not _try_lock(folder):
            raise DroneEdgeError(f"another drone-edge is using {state_dir}; give this one its own --state-dir")
        on_failure.pop_all()
    return folder


def is_in_use(state_dir: Path) -> bool:
    """Return whether a service is running on a state folder."""
    with suppress(OSError), ExitStack() as stack:
        folder = os.open(state_dir, os.O_RDONLY)
        stack.callback(os.close, folder)
        return not _try_lock(folder)
    return False


def _try_lock(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
