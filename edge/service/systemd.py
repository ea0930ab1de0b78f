"""Talk to systemd and its journal. Outside a unit, none of this has any effect."""

import logging
import os
import re
import socket
from contextlib import suppress

DEAD_CAMERAS = "dead cameras: "  # `doctor` fails while the service's status has these words
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


def is_service() -> bool:
    """Return whether systemd started this process and listens for its notifications."""
    return "NOTIFY_SOCKET" in os.environ


def notify(state: str) -> None:
    """Send systemd a state, such as `READY=1`, as sd_notify(3) does."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = re.sub("^@", "\0", address)  # the abstract namespace
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.settimeout(0.5)
            manager.sendto(" ".join(state.split()).encode(errors="replace"), address)


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def log_with_priorities() -> None:
    """If stderr is the journal, mark each line so that `journalctl -p warning` finds it."""
    stderr = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_JournalFormatter())
