"""Find what a JetPack release needs, by running the installer's own `platform.sh`."""

import platform
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from drone_edge.core.errors import InputError
from drone_edge.fleet.installed import INSTALLER_DIR


class TargetPlatform(NamedTuple):
    """The kind of box that a bundle is made for."""

    jetpack: str  # "6", "7", or "none" for a machine with no GPU
    extra: str  # the extra of the Python package, such as jetpack6
    python: str  # the version, such as 3.10
    glibc_minor: str  # empty for a machine like this one
    machine: str  # the processor, such as aarch64
    packages: list[str]  # for apt

    @property
    def is_jetson(self) -> bool:
        return self.jetpack != "none"


def console_target(python: str, machine: str) -> TargetPlatform:
    """Return the platform of a server for the console. Its glibc may be as old as Ubuntu 22.04's."""
    if not (version := re.fullmatch(r"(3\.[1-9]\d)(\.\d+)?", python.strip())):
        raise InputError(f"--console takes the server's Python version, which is 3.10 or later, and not {python!r}")
    return TargetPlatform("none", "centre", version[1], "35", machine, [])


def find_target(root: Path = Path("/"), jetpack: str = "") -> TargetPlatform:
    """Return the platform of a JetPack release, such as 6.2, or else of the release in a root folder.

    Raises `InputError`, with the release's name, if it is not supported.
    """
    result = subprocess.run(["bash", INSTALLER_DIR / "platform.sh", root, jetpack], capture_output=True, text=True)
    if result.returncode:
        raise InputError(result.stderr.strip().removeprefix("error: "))
    major, extra, python, glibc_minor, machine, packages = result.stdout.splitlines()
    python = python or ".".join(platform.python_version_tuple()[:2])
    return TargetPlatform(major, extra, python, glibc_minor, machine or platform.machine(), packages.split())
