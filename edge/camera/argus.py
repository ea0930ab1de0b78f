"""Argus, the daemon that serves a Jetson's CSI sensors."""

from pathlib import Path

ELEMENT = "nvarguscamerasrc"
SOCKET = Path("/tmp/argus_socket")


def launch(sensor: int) -> str:
    """Return the launch string that reads a CSI sensor."""
    return f"{ELEMENT} sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12"


def _daemon_id() -> tuple[int, int] | None:
    """Identify the running daemon by its socket, which each run creates again."""
    try:
        status = SOCKET.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


_FIRST_DAEMON_ID = _daemon_id()


def has_restarted() -> bool:
    """Return whether the daemon has started or restarted since this process did.

    The element connects only once, as its library loads. So only a new process can reach such a daemon.
    """
    return _daemon_id() not in (None, _FIRST_DAEMON_ID)
