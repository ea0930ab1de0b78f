"""What can be trusted of this computer's clocks."""

import ctypes
from pathlib import Path

BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_text().strip()  # the monotonic clock restarts with each boot
EARLIEST_UNIX_S = 1_767_225_600  # 2026: a clock that says less has not been set
_TIME_ERROR = 5  # what adjtimex(2) returns while nothing disciplines the clock
_libc = ctypes.PyDLL(None)  # unlike `CDLL`, it does not hand the interpreter to another thread for so short a call


def is_clock_synced(unix_s: float) -> bool:
    """Return whether a wall-clock time that was just read comes from a synchronised clock."""
    return unix_s > EARLIEST_UNIX_S and _libc.adjtimex(ctypes.create_string_buffer(512)) not in (-1, _TIME_ERROR)
