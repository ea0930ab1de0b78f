"""What a JetPack release needs, as told by the installer's own `platform.sh`."""

import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

from drone_edge.core.errors import InputError
from drone_edge.fleet.installed import RECIPES


class Target(NamedTuple):
    """`jetpack` is 6, 7, or none for a machine like this one with no GPU."""

    jetpack: str
    extra: str
    python: str
    glibc_minor: str
    machine: str
    packages: list[str]

    @property
    def is_jetson(self) -> bool:
        return self.jetpack != "none"


def find_target(root: Path = Path("/"), jetpack: str = "") -> Target:
    """For a release such as 6.2, or else for the one in a root folder. An unsupported one is refused by name."""
    answer = subprocess.run(["bash", RECIPES / "platform.sh", root, jetpack], capture_output=True, text=True)
    if answer.returncode:
        raise InputError(answer.stderr.strip().removeprefix("error: "))
    family, extra, python, glibc_minor, machine, packages = answer.stdout.splitlines()
    python = python or ".".join(platform.python_version_tuple()[:2])
    return Target(family, extra, python, glibc_minor, machine or platform.machine(), packages.split())
