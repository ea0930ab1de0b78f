"""A package index, bundles, a site's broker and a throw-away root folder, for trying the installer."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from getpass import getuser
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.command import COMMAND

SYSTEMD = Path(__file__).parents[2] / "systemd"
# pycuda's stand-in builds with no compiler and nothing else installed.
_BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("pycuda-2026.1-py3-none-any.whl", folder).rpartition("/")[2]
"""


def empty_wheel(folder, name, version, tag="py3-none-any", needs=()):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {need}\n" for need in needs)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return metadata


def make_index(folder):
    """The real pip, and an empty wheel of each thing that the package may ask for. Returns pip's settings for it."""
    shutil.copy(next(Path("/usr/share/python-wheels").glob("pip-*.whl")), folder)
    for need in map(Requirement, requires("drone-edge")):
        for version in (limit.version for limit in need.specifier if limit.operator == ">="):
            if need.name == "numpy":
                for tag in ("cp310-cp310-manylinux_2_28_aarch64", "cp312-cp312-manylinux_2_39_aarch64", "py3-none-any"):
                    empty_wheel(folder, need.name, version, tag)
            elif need.name != "pycuda":
                needs = ['backport; python_version < "3.11"'] * (need.name == "typer")
                empty_wheel(folder, need.name, version, needs=needs)
    for name in ("backport", "pytools"):
        empty_wheel(folder, name, "1.0")
    (source := folder / "pycuda-2026.1").mkdir()
    (source / "PKG-INFO").write_text(empty_wheel(source, "pycuda", "2026.1", needs=["pytools"]))
    (source / "backend.py").write_text(_BACKEND)
    build = 'requires = ["builder"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    (source / "pyproject.toml").write_text(f"[build-system]\n{build}")
    empty_wheel(folder, "builder", "1.0")
    shutil.make_archive(source, "gztar", folder, source.name)
    shutil.rmtree(source)
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}


def make_bundle(folder, *options, pip=None):
    """Returns it unpacked, beside its archive."""
    command = [COMMAND, "bundle", "--no-debs", *options]
    result = subprocess.run(command, cwd=folder, env=os.environ | (pip or {}), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    name = "drone-edge-console" if "--console" in options else "drone-edge-bundle"
    subprocess.run(["tar", "-xf", f"{name}.tar"], cwd=folder, check=True)
    return folder / name


@contextmanager
def altered(bundle, copy):
    """Yields a copy of a bundle, and sums it anew once it has been changed."""
    yield shutil.copytree(bundle, copy)
    files = sorted(path for path in copy.rglob("*") if path.is_file() and path.name != "SHA256SUMS")
    sums = (f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(copy)}\n" for path in files)
    (copy / "SHA256SUMS").write_text("".join(sums))


def dependency_folders():
    return [path for path in sys.path if path.endswith("site-packages") and Path(path).is_dir()]


def lend_dependencies(root):
    """Commands that give a root's Python the tests' own packages, in place of those that the empty wheels lack."""
    folders = dependency_folders()
    lent = [f"/lent/{number}" for number in range(len(folders))]
    line = shlex.quote(f"import sys; sys.path[:0] = {lent}")
    binds = (
        f"mkdir -p {root}{to}; mount --bind -o ro {shlex.quote(at)} {root}{to}"
        for at, to in zip(folders, lent, strict=True)
    )
    return "\n".join([*binds, f"echo {line} >{root}/usr/lib/python3/dist-packages/lent.pth"])


class Box:
    """This machine's programs under a root of its own, in memory and in private namespaces. Only `shared` is real."""

    def __init__(self, root, shared):
        self.root = root
        script = f"""
            mount -t tmpfs -o mode=755 box {root}; cd {root}
            mkdir -p opt run proc dev sys root var/log/apt var/cache/apt/archives/partial; mkdir -m 1777 tmp var/tmp
            for name in bin sbin lib lib64; do ln -s usr/$name; done
            for name in usr etc var/lib/dpkg; do
                mkdir -p $name .changes/$name .work/$name
                mount -t overlay -o lowerdir=/$name,upperdir=.changes/$name,workdir=.work/$name overlay $name
            done
            mount -t proc proc proc; mount --rbind /dev dev
            mkdir -p .{shared}; mount --bind {shared} .{shared}
            {lend_dependencies(root)}
            echo ready; read"""
        command = ["unshare", "--mount", "--uts", "bash", "-ec", script]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.is_mounted = self._holder.stdout.readline() == "ready\n"

    def attempt(self, script, *, outside=False):
        """`outside` runs it beside the root, as on the machine that bakes an image."""
        enter = [
            "nsenter",
            "--mount",
            "--uts",
            "--root",  # or entering would leave a chroot that the tests run in
            f"--target={self._holder.pid}",
            *([] if outside else ["chroot", self.root]),
        ]
        env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}
        command = [*enter, "bash", "-ec", script]
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def run(self, script, **where):
        result = self.attempt(script, **where)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def close(self):
        self._holder.communicate("\n")


def certify(folder, *names):
    subprocess.run([SYSTEMD / "site/certify.sh", folder, *names], check=True, capture_output=True)


def site_broker_config(folder, acl, port):
    """The shipped one, moved to a folder and a port of the test's own. The certificates are in `folder`/certs."""
    text = (SYSTEMD / "site/mosquitto.conf").read_text()
    moves = {
        "/etc/mosquitto/acl": acl,
        "/etc/mosquitto": folder,
        "/var/lib/mosquitto": folder,
        "listener 8883": f"user {getuser()}\nlistener {port} 127.0.0.1",
        "log_dest syslog": "log_dest none",
    }
    for shipped, own in moves.items():
        assert shipped in text
        text = text.replace(shipped, str(own))
    (folder / "mosquitto.conf").write_text(text)
    return folder / "mosquitto.conf"
