"""The real JetPack 6 bundle, baked with no network into an arm64 root that has Python 3.10, under qemu-user.

Needs root, a package index, qemu-user-static, and micromamba for a Python that Debian 12 lacks.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from drone_edge.fleet.debs import download_debs
from drone_edge.fleet.jetpack import find_target
from drone_edge.synthetic.sky import SkyScene
from tests.support.fleet import make_bundle

BINFMT = Path("/usr/lib/binfmt.d/qemu-aarch64.conf")
BASE = "bash coreutils diffutils dpkg findutils grep libstdc++6 sed systemd util-linux"
INSTALLED = (
    "Package: {}\nStatus: install ok installed\nArchitecture: arm64\nVersion: 1\nMaintainer: a\nDescription: a\n\n"
)


def make_root(root, debs):
    """Debian's packages, unpacked and not configured. GStreamer is only listed, as an image needs none."""
    for name in ("usr/bin", "usr/sbin", "usr/lib", "var/lib/dpkg", "etc/apt", "proc", "dev", "run", "tmp"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib"):
        (root / name).symlink_to(f"usr/{name}")
    key = "usr/share/keyrings/debian-archive-keyring.gpg"
    (root / key).parent.mkdir(parents=True)
    shutil.copy(f"/{key}", root / key)
    (root / "etc/apt/sources.list").write_text(f"deb [signed-by=/{key}] http://deb.debian.org/debian bookworm main\n")
    (root / "var/lib/dpkg/status").write_text(INSTALLED.format("dpkg"))
    download_debs(root, BASE.split(), debs)
    unpack = 'for deb in *.deb; do dpkg-deb --fsys-tarfile $deb | tar -x --keep-directory-symlink -C "$0"; done'
    subprocess.run(["bash", "-ec", unpack, root], cwd=debs, check=True)
    (root / "var/lib/dpkg/status").write_text("".join(map(INSTALLED.format, find_target(jetpack="none").packages)))
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    (root / "etc/group").write_text("root:x:0:\n")

    python = debs.with_name("python")
    create = ["micromamba", "create", "-qy", "-p", python, "--platform", "linux-aarch64", "-c", "conda-forge"]
    subprocess.run([*create, "--no-pyc", "python=3.10"], check=True)
    shutil.copytree(python, root / python.relative_to("/"), symlinks=True)
    (root / "usr/bin/python3").symlink_to(python / "bin/python3.10")


def emulated(script, folder):
    """With no network, and with qemu-user known to this user namespace alone."""
    script = f"mkdir -p binfmt; mount -t binfmt_misc none binfmt; cat {BINFMT} >binfmt/register; {script}"
    command = ["unshare", "--user", "--mount", "--net", "bash", "-c", 'echo; read; exec bash -ec "$0"', script]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{name}").write_text("0 0 65536")
        output, _ = process.communicate("\n")
    assert process.returncode == 0, output
    return output


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_jetpack_6_bundle_installs_offline_and_finds_the_demos_drone(tmp_path):
    if os.getuid() or not BINFMT.exists() or not shutil.which("micromamba"):
        pytest.skip("needs root, qemu-user-static and micromamba")
    bundle, root = make_bundle(tmp_path, "--jetpack", "6.1"), tmp_path / "rootfs"
    wheels = " ".join(path.name for path in (bundle / "wheels").iterdir())
    assert not [name for name in ("x86", "torch", "nvidia", "cp311") if name in wheels]
    make_root(root, tmp_path / "debs")
    scene = SkyScene((640, 360))
    Image.fromarray(scene.render(6)).save(root / "sky.png")

    assert "baked" in emulated(f"{bundle}/install.sh --root rootfs", tmp_path)
    inside = (
        "mount --rbind /proc rootfs/proc; mount --rbind /sys rootfs/sys; mount --rbind /dev rootfs/dev; chroot rootfs"
    )
    assert "No broken" in emulated(f"{inside} /opt/drone-edge/current/venv/bin/pip check", tmp_path)
    detect = "/usr/local/bin/drone-edge detect sky.png --json --model /opt/drone-edge/current/model.onnx"
    found = json.loads(emulated(f"{inside} {detect}", tmp_path).splitlines()[0])["detections"]
    x, y = scene.drone_centre(6)
    assert "drone" in [
        one["label"] for one in found if one["box"][0] < x < one["box"][2] and one["box"][1] < y < one["box"][3]
    ]
