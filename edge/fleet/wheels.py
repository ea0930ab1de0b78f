"""Download the Python packages for a box that may have another processor and Python version."""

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
from drone_edge.fleet.jetpack import TargetPlatform
from drone_edge.fleet.tools import run_tool

_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_SOURCE_ONLY = {"pycuda"}
_WHEEL_METADATA = "Wheel-Version: 1.0\nGenerator: drone-edge\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def download_wheels(target: TargetPlatform, wheels: Path, sources: Path) -> None:
    """Fill `wheels` with this package, pip, and all that they need on the target.

    pycuda has no wheels, so its source goes to `sources`.
    """
    requirements = [Requirement("pip")]
    for requirement in _requirements_for(distribution("drone-edge").requires or [], target, target.extra):
        if requirement.name in _SOURCE_ONLY:
            requirements += _download_source(requirement, target, sources)
        else:
            requirements.append(requirement)
    # pip evaluates environment markers for this machine, so it misses what only the target's Python needs.
    while missing := _download_wheels_once(requirements, target, wheels):
        requirements += missing
    _repack_own_wheel(wheels)


def build_wheels(sources: Path, wheels: Path) -> None:
    """Compile the sources into wheels, so that no box has to. This needs a Jetson of the bundle's own release."""
    env = os.environ | {"PATH": f"/usr/local/cuda/bin:{os.environ['PATH']}"}
    for source in sources.iterdir():
        run_tool(f"build {source.name}", *_PIP, "wheel", "--no-deps", "--wheel-dir", wheels, source, env=env)


def _requirements_for(lines: Iterable[str], target: TargetPlatform, extra: str = "") -> list[Requirement]:
    """Return the requirements that apply on the target, without their markers, which pip would evaluate again."""
    environment = {
        "python_version": target.python,
        "python_full_version": f"{target.python}.0",
        "platform_machine": target.machine,
        "extra": extra,
    }
    requirements = []
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate(environment):
            requirement.marker = None
            requirements.append(requirement)
    return requirements


def _download_source(requirement: Requirement, target: TargetPlatform, folder: Path) -> list[Requirement]:
    """Download a package's source, and return what it needs to build and to run."""
    download = ("download", "--no-deps", f"--no-binary={requirement.name}", "--dest", str(folder))
    run_tool(f"fetch {requirement}", *_PIP, *download, str(requirement))
    [path] = folder.glob(f"{requirement.name}-*.tar.gz")
    with tarfile.open(path) as source:

        def read(name: str) -> bytes:
            file = source.extractfile(f"{path.name.removesuffix('.tar.gz')}/{name}")
            return file.read() if file else b""

        to_build = tomli.loads(read("pyproject.toml").decode())["build-system"]["requires"]
        to_run = message_from_bytes(read("PKG-INFO")).get_all("Requires-Dist", [])
        return _requirements_for(to_build + to_run, target)


def _download_wheels_once(requirements: list[Requirement], target: TargetPlatform, folder: Path) -> list[Requirement]:
    """Replace the folder with the wheels that pip chooses. Return the requirements that are still not met."""
    options = []
    if target.glibc_minor:
        tags = ["2014", *(f"_2_{minor}" for minor in range(17, int(target.glibc_minor) + 1))]
        options = [
            f"--python-version={target.python}",
            *(f"--platform=manylinux{tag}_{target.machine}" for tag in tags),
        ]
    shutil.rmtree(folder, ignore_errors=True)
    download = ("download", "--only-binary=:all:", *options, "--dest", str(folder))
    run_tool("fetch the wheels", *_PIP, *download, *map(str, requirements))
    fetched = list(map(_read_metadata, folder.iterdir()))
    versions = {canonicalize_name(wheel["Name"]): wheel["Version"] for wheel in fetched}

    def is_met(requirement: Requirement) -> bool:
        version = versions.get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    wanted = (line for wheel in fetched for line in wheel.get_all("Requires-Dist", []))
    return [requirement for requirement in _requirements_for(wanted, target) if not is_met(requirement)]


def _read_metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        [name] = (
            name
            for name in archive.namelist()
            if name.partition(".dist-info/")[2] == "METADATA" and name.count("/") == 1
        )
        return message_from_bytes(archive.read(name))


def _repack_own_wheel(folder: Path) -> None:
    """Make this package's wheel from its installed files, with no checkout. The same files give the same bytes."""
    own = distribution("drone-edge")
    package = Path(drone_edge.__file__).parent
    if not (package / "plugins").is_dir():
        raise DroneEdgeError("this kind of editable install cannot be bundled; install with scripts/bootstrap")
    info = f"drone_edge-{own.version}.dist-info"
    paths = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {f"drone_edge/{path.relative_to(package)}": path.read_bytes() for path in paths}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (own.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL_METADATA.encode()
    record = [_record_line(name, data) for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(folder / f"drone_edge-{own.version}-py3-none-any.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def _record_line(name: str, data: bytes) -> str:
    """Return a file's line in a wheel's RECORD."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"
