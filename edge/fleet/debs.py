"""Download system packages with this machine's apt, from the sources and keys of another root folder."""

import os
import re
import tempfile
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.fleet.installed import INSTALLER_DIR
from drone_edge.fleet.tools import run_tool, sha256_of


def download_debs(root: Path, packages: list[str], folder: Path) -> None:
    """Make `folder` an apt repository of these packages and all that they need. The root is only read."""
    status = root / "var/lib/dpkg/status"
    if not status.is_file():
        raise InputError(f"{root} is not a root folder, such as Linux_for_Tegra/rootfs")
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        env = os.environ | {"APT_CONFIG": str(_write_apt_config(root, work))}
        run_tool("list the system packages", "apt-get", "-qq", "update", "-o", "APT::Update::Error-Mode=any", env=env)
        # The first pass assumes that nothing is installed, so the result suits any box.
        # The second adds the packages that this root must upgrade at the same time.
        for installed in (os.devnull, status):
            install = ("install", "--download-only", "--no-install-recommends", "-o", f"Dir::State::status={installed}")
            run_tool("fetch the system packages", "apt-get", "-qq", *install, *packages, env=env)
        folder.mkdir()
        for deb in work.glob("var/cache/apt/archives/*.deb"):
            deb.rename(folder / deb.name.replace("%3a", "_"))
    index_debs(folder)


def index_debs(folder: Path) -> None:
    """Write the `Packages` index, with which apt can use the folder as a repository."""
    (folder / "Packages").write_text("\n".join(map(_index_entry, sorted(folder.glob("*.deb")))))


def _write_apt_config(root: Path, work: Path) -> Path:
    """Write a config that keeps apt inside `work` and turns off this machine's hooks. Return its path."""
    for name in ("etc/apt/sources.list.d", "etc/apt/preferences.d", "etc/apt/apt.conf.d", "var/lib/apt/lists/partial"):
        (work / name).mkdir(parents=True)
    (work / "var/cache/apt/archives/partial").mkdir(parents=True)
    for path in (*root.glob("etc/apt/sources.list"), *root.glob("etc/apt/sources.list.d/*")):
        # NVIDIA fills in the chip's name only at the first boot.
        text = path.read_text(errors="replace").replace("<SOC>", "t234")
        # The paths of signing keys must point into the root folder.
        text = re.sub(r"(?i)(signed-by(?:=|: *))/", lambda found: f"{found[1]}{work}/root/", text)
        (work / path.relative_to(root)).write_text(text)
    (work / "root").symlink_to(root.resolve())
    if l4t_version := _package_field(root, "nvidia-l4t-core", "Version"):
        preferences = (INSTALLER_DIR / "l4t.pref").read_text().replace("@VERSION@", l4t_version)
        (work / "etc/apt/preferences").write_text(preferences)
    architecture = _package_field(root, "dpkg", "Architecture")
    settings = {
        "Dir": work,
        "Dir::State::status": os.devnull,
        "Dir::Etc::trusted": work / "root/etc/apt/trusted.gpg",
        "Dir::Etc::trustedparts": work / "root/etc/apt/trusted.gpg.d",
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
    }
    (work / "apt.conf").write_text("".join(f'{key} "{value}";\n' for key, value in settings.items()))
    return work / "apt.conf"


def _package_field(root: Path, package: str, field: str) -> str:
    """Return a field of a package in the root folder, or an empty string if it is not installed."""
    query = ("dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show", f"--showformat=${{Package}} ${{{field}}}\n")
    lines = run_tool(f"read {root}", *query).splitlines()
    return dict(line.split(" ", 1) for line in lines).get(package, "")


def _index_entry(deb: Path) -> str:
    control = run_tool(f"read {deb.name}", "dpkg-deb", "--field", deb).rstrip("\n")
    return f"{control}\nFilename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256_of(deb)}\n"
