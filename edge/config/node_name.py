"""The name of a node whose config gives none."""

import socket
from contextlib import suppress
from pathlib import Path

from drone_edge.files import OUTBOX_NAME

_MARKER = "name-without-dots"


def default_node_name(state_dir: Path) -> str:
    """Return the host's name with hyphens for its dots, which RabbitMQ turns into topic levels.

    A node that has already run under a name with dots keeps it.
    """
    host = socket.gethostname()
    with suppress(OSError):
        if (state_dir / OUTBOX_NAME).exists() and not (state_dir / _MARKER).exists():
            return host
    return host.replace(".", "-")


def keep_node_name(name: str, state_dir: Path) -> None:
    """Record that the node has no dots in its default name. Call it before the first outbox is made."""
    if name != socket.gethostname() and name == default_node_name(state_dir):
        with suppress(OSError):  # the outbox cannot be made then either
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            (state_dir / _MARKER).touch()
