"""The paths and the state of the installed service, and a way to run a command as its user."""

import os
import pwd
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

INSTALLER_DIR = Path(__file__).with_name("systemd")  # the scripts, units and site files that go into a bundle
PREFIX = Path("/opt/drone-edge")
MODEL_PATH = PREFIX / "current/model.onnx"
CONFIG_PATH = Path("/etc/drone-edge/config.toml")
STATE_DIR = Path("/var/lib/drone-edge")
USER = "drone-edge"
UNIT = "drone-edge.service"


def is_installed() -> bool:
    """Return whether this process runs from the installer's environment."""
    return Path(sys.prefix).is_relative_to(PREFIX)


def default_config() -> Path | None:
    """Return the path of the service's config, or None if this is not the installed copy."""
    return CONFIG_PATH if is_installed() else None


@contextmanager
def as_service_user() -> Iterator[None]:
    """Run the block as the service's user, if root has started the installed copy.

    Root would pass checks that the service fails, and leave files that the service cannot replace.
    """
    if os.getuid() != 0 or not is_installed():
        yield
        return
    user = pwd.getpwnam(USER)
    working_dir = Path.cwd()
    os.environ.update(
        HOME=str(STATE_DIR), XDG_STATE_HOME=str(STATE_DIR.parent), CREDENTIALS_DIRECTORY=f"/run/credentials/{UNIT}"
    )
    os.initgroups(USER, user.pw_gid)
    os.setresgid(user.pw_gid, user.pw_gid, 0)
    os.setresuid(user.pw_uid, user.pw_uid, 0)
    try:
        if not os.access(working_dir, os.X_OK):  # a Python child process would fail to enter it
            os.chdir("/")
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.chdir(working_dir)


def service_state() -> dict[str, str]:
    """Return systemd's ActiveState, StatusText and NRestarts, or nothing if systemd does not run this copy."""
    if not (is_installed() and Path("/run/systemd/system").is_dir()):
        return {}
    output = subprocess.check_output(["systemctl", "show", "-p", "ActiveState,StatusText,NRestarts", UNIT], text=True)
    return dict(line.split("=", 1) for line in output.splitlines())
