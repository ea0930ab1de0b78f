"""Gather the Python packages for a box of another processor and Python."""

import base64
import hashlib
import os
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Iterable
from email import message_from_bytes
from email.message import Message
from importlib.metadata import distribution
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import drone_edge
from drone_edge.core.errors import DroneEdgeError
from drone_edge.fleet.jetpack import Target
from drone_edge.fleet.tools import run_tool

_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_SOURCE_ONLY = {"pycuda"}
_WHEEL = "Wheel-Version: 1.0\nGenerator: drone-edge\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def gather_wheels(target: Target, wheels: Path, sources: Path) -> None:
    """All that the package needs there, pip included. pycuda has no wheels, so it comes as source."""
    needs = [Requirement("pip")]
    for need in _that_apply(distribution("drone-edge").requires or [], target, target.extra):
        needs += _fetch_source(need, target, sources) if need.name in _SOURCE_ONLY else [need]
    # pip judges markers by this machine, so it misses what only the target's Python needs.
    while missed := _fetch_wheels(needs, target, wheels):
        needs += missed
    _repack_self(wheels)


def build_wheels(sources: Path, wheels: Path) -> None:
    """On a Jetson of the bundle's own release, to spare each box the compiling."""
    env = os.environ | {"PATH": f"/usr/local/cuda/bin:{os.environ['PATH']}"}
    for source in sources.iterdir():
        run_tool(f"build {source.name}", *_PIP, "wheel", "--no-deps", "--wheel-dir", wheels, source, env=env)


def _that_apply(requirements: Iterable[str], target: Target, extra: str = "") -> list[Requirement]:
    """Without their markers, which pip would judge again."""
    there = {
        "python_version": target.python,
        "python_full_version": f"{target.python}.0",
        "platform_machine": target.machine,
        "extra": extra,
    }
    needs = [need for need in map(Requirement, requirements) if not need.marker or need.marker.evaluate(there)]
    for need in needs:
        need.marker = None
    return needs


def _fetch_source(need: Requirement, target: Target, folder: Path) -> list[Requirement]:
    """Returns what it needs to build and to run."""
    run_tool(f"fetch {need}", *_PIP, "download", "--no-deps", f"--no-binary={need.name}", "--dest", folder, str(need))
    [path] = folder.glob(f"{need.name}-*.tar.gz")
    with tarfile.open(path) as source:

        def read(name: str) -> bytes:
            file = source.extractfile(f"{path.name.removesuffix('.tar.gz')}/{name}")
            return file.read() if file else b""

        to_build = tomli.loads(read("pyproject.toml").decode())["build-system"]["requires"]
        return _that_apply(to_build + message_from_bytes(read("PKG-INFO")).get_all("Requires-Dist", []), target)


def _fetch_wheels(needs: list[Requirement], target: Target, folder: Path) -> list[Requirement]:
    """Returns what those wheels need on the target, and do not supply."""
    options = []
    if target.is_jetson:
        tags = ["2014", *(f"_2_{minor}" for minor in range(17, int(target.glibc_minor) + 1))]
        options = [
            f"--python-version={target.python}",
            *(f"--platform=manylinux{tag}_{target.machine}" for tag in tags),
        ]
    shutil.rmtree(folder, ignore_errors=True)
    run_tool("fetch the wheels", *_PIP, "download", "--only-binary=:all:", *options, "--dest", folder, *map(str, needs))
    fetched = list(map(_metadata, folder.iterdir()))
    versions = {canonicalize_name(wheel["Name"]): wheel["Version"] for wheel in fetched}

    def is_met(need: Requirement) -> bool:
        version = versions.get(canonicalize_name(need.name))
        return version is not None and need.specifier.contains(version, prereleases=True)

    wanted = (line for wheel in fetched for line in wheel.get_all("Requires-Dist", []))
    return [need for need in _that_apply(wanted, target) if not is_met(need)]


def _metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        [name] = (
            name
            for name in archive.namelist()
            if name.partition(".dist-info/")[2] == "METADATA" and name.count("/") == 1
        )
        return message_from_bytes(archive.read(name))


def _repack_self(folder: Path) -> None:
    """From the installed files, so that it needs no checkout. The same files always give the same bytes."""
    own, package = distribution("drone-edge"), Path(drone_edge.__file__).parent
    if not (package / "plugins").is_dir():
        raise DroneEdgeError("this kind of editable install cannot be bundled; install with scripts/bootstrap")
    info = f"drone_edge-{own.version}.dist-info"
    paths = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {f"drone_edge/{path.relative_to(package)}": path.read_bytes() for path in paths}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (own.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for name, data in files.items()
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / f"drone_edge-{own.version}-py3-none-any.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
