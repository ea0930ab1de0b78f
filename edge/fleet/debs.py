"""Gather system packages with this machine's apt, from the sources and keys of another root folder."""

import os
import re
import tempfile
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.fleet.installed import RECIPES
from drone_edge.fleet.tools import run_tool, sha256_of


def gather_debs(root: Path, packages: list[str], folder: Path) -> None:
    """Make `folder` an apt repository of these packages and all that they need. The root is only read."""
    status = root / "var/lib/dpkg/status"
    if not status.is_file():
        raise InputError(f"{root} is not a root folder, such as Linux_for_Tegra/rootfs")
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        env = os.environ | {"APT_CONFIG": str(_private_apt(root, work))}
        run_tool("list the system packages", "apt-get", "-qq", "update", "-o", "APT::Update::Error-Mode=any", env=env)
        # First as if nothing were installed, to serve any box. Then what this root must upgrade along with those.
        for known in (os.devnull, status):
            install = ("install", "--download-only", "--no-install-recommends", "-o", f"Dir::State::status={known}")
            run_tool("fetch the system packages", "apt-get", "-qq", *install, *packages, env=env)
        folder.mkdir()
        for deb in work.glob("var/cache/apt/archives/*.deb"):
            deb.rename(folder / deb.name.replace("%3a", "_"))
    index_debs(folder)


def index_debs(folder: Path) -> None:
    (folder / "Packages").write_text("\n".join(map(_entry, sorted(folder.glob("*.deb")))))


def _private_apt(root: Path, work: Path) -> Path:
    """Returns a config under which apt reads and writes only `work`, and runs none of this machine's hooks."""
    for name in ("etc/apt/sources.list.d", "etc/apt/preferences.d", "etc/apt/apt.conf.d", "var/lib/apt/lists/partial"):
        (work / name).mkdir(parents=True)
    (work / "var/cache/apt/archives/partial").mkdir(parents=True)
    for path in (*root.glob("etc/apt/sources.list"), *root.glob("etc/apt/sources.list.d/*")):
        # NVIDIA fills in the chip's name only at the first boot.
        text = path.read_text(errors="replace").replace("<SOC>", "t234")
        keyed = re.sub(r"(?i)(signed-by(?:=|: *))/", lambda found: f"{found[1]}{work}/root/", text)
        (work / path.relative_to(root)).write_text(keyed)
    (work / "root").symlink_to(root.resolve())
    if core := _installed(root, "nvidia-l4t-core", "Version"):
        (work / "etc/apt/preferences").write_text((RECIPES / "l4t.pref").read_text().replace("@VERSION@", core))
    architecture = _installed(root, "dpkg", "Architecture")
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


def _installed(root: Path, package: str, field: str) -> str:
    query = ("dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show", f"--showformat=${{Package}} ${{{field}}}\n")
    return dict(line.split(" ", 1) for line in run_tool(f"read {root}", *query).splitlines()).get(package, "")


def _entry(deb: Path) -> str:
    control = run_tool(f"read {deb.name}", "dpkg-deb", "--field", deb).rstrip("\n")
    return f"{control}\nFilename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256_of(deb)}\n"
