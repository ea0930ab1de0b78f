import shutil
import subprocess

import pytest

from drone_edge.fleet.debs import download_debs, index_debs
from drone_edge.model.file import load_model
from tests.support.alerts import add
from tests.support.delivery import opened
from tests.support.fleet import SYSTEMD, altered, empty_wheel
from tests.support.models import bright_box_model

CONFIG, CURRENT = "/etc/drone-edge/config.toml", "/opt/drone-edge/current"
# The name, size and time of change of all that the installer writes.
FOOTPRINT = "find /opt /etc /usr/local/*bin /var/lib/drone-edge -xdev -not -type d -printf '%p %s %C@\\n'"


def test_install_twice_upgrade_roll_back_and_undo(box, bundle, broker, tmp_path):
    assert "installed: 0.1.0-" in box.run(f"umask 077; {bundle}/install.sh")
    assert set(box.run("id -Gn drone-edge").split()) == {"drone-edge", "video", "render"}
    assert (
        box.run(f"stat -c '%a %U %G' {CONFIG} /var/lib/drone-edge") == "640 root drone-edge\n750 drone-edge drone-edge"
    )
    assert box.run("systemctl is-enabled drone-edge") == "enabled"
    assert box.run("systemd-analyze verify --recursive-errors=no /etc/systemd/system/drone-edge*.service 2>&1") == ""

    # From a folder that the service's user cannot enter, and with a TensorRT that finds no GPU.
    box.run("mkdir -m 700 /private; mkdir /broken; touch /broken/{tensorrt,pycuda}.py")
    said = box.attempt(
        f"cd /private; PYTHONPATH=/broken drone-edge doctor --broker {broker.url} --support s.zip"
    ).stdout
    assert all(part in said for part in ("drone-edge is in video", "ok    model", "TensorRT cannot use a GPU")), said
    assert box.run("ls /private; find /var/lib/drone-edge -user root") == "s.zip"

    box.run(f"echo '# mine' >>{CONFIG}; echo alerts >/var/lib/drone-edge/kept")
    first, footprint = box.run(f"readlink {CURRENT}"), box.run(FOOTPRINT)
    assert "unchanged: " in box.run(f"{bundle}/install.sh")
    assert box.run(FOOTPRINT) == footprint
    assert "no earlier release" in box.attempt("drone-edge-setup rollback").stderr

    with altered(bundle, tmp_path / "new") as new:
        bright_box_model().save(new / "model.onnx")
        empty_wheel(new / "wheels", "added", "1.0")
    empty_wheel(new / "wheels", "stale", "1.0")
    assert f"kept {CONFIG}" in box.run(f"{new}/install.sh")
    installed = box.run(f"ls {CURRENT}/venv/lib/*/site-packages; sha256sum {CURRENT}/model.onnx")
    assert ("added" in installed, "stale" in installed, load_model().digest in installed) == (True, False, False)
    with opened(tmp_path / "state") as storage:
        storage.outbox.mark_sent(add(storage.outbox, "end", "sent"), 1)
        add(storage.outbox, "end", "waiting")
    box.run(f"cp {tmp_path}/state/outbox.sqlite /var/lib/drone-edge")
    box.run("sed -i s/downgrade_outbox/unknown/ /opt/drone-edge/previous/releases.sh")  # as in release 0.1.0
    box.run("drone-edge-setup rollback")
    assert box.run(f"readlink {CURRENT}") == first
    query = "SELECT user_version, track_id FROM pragma_user_version, messages"
    read = f"import sqlite3; print(*sqlite3.connect('/var/lib/drone-edge/outbox.sqlite').execute('{query}'))"
    assert box.run(f'/usr/bin/python3 -c "{read}"') == "(1, 'waiting')"

    box.run(f"echo 'sorce = 1' >>{CONFIG}")
    refused = box.attempt(f"{new}/install.sh")
    assert (refused.returncode, "line 6" in refused.stderr, box.run(f"readlink {CURRENT}")) == (1, True, first)

    box.run("drone-edge-setup uninstall")
    assert box.run("find /opt /usr/local/*bin /etc/systemd -name '*drone-edge*'") == ""
    assert box.run(f"grep mine {CONFIG}; cat /var/lib/drone-edge/kept") == "# mine\nalerts"
    box.run(f"{bundle}/install.sh uninstall --purge")
    assert box.run("find /etc /var/lib -name drone-edge; ! grep drone-edge /etc/passwd /etc/group") == ""


def test_a_wrong_box_or_a_damaged_bundle_changes_nothing(box, bundle, tmp_path):
    with altered(bundle, tmp_path / "other") as other:
        (other / "bundle.env").write_text("bundle_jetpack=6 bundle_python='Python 2.7 on vax'")
    assert "the bundle is for Python 2.7 on vax" in box.attempt(f"{other}/install.sh").stderr
    (other / "model.onnx").write_text("cut")
    assert "model.onnx: FAILED" in box.attempt(f"{other}/install.sh").stderr
    for release, cause in (
        ("35", "JetPack 5 (Jetson Linux R35.4) is not"),
        ("36", "this is JetPack 6, and the bundle"),
    ):
        box.run(f"echo '# R{release} (release), REVISION: 4.1' >/etc/nv_tegra_release")
        assert cause in box.attempt(f"{bundle}/install.sh").stderr
    assert box.attempt(f"{bundle}/install.sh uninstall --prge").returncode == 2
    assert box.run("ls /opt; ! id drone-edge") == ""


@pytest.mark.parametrize(
    ("before", "status", "is_kept"),
    [
        ("ok, model a", "ok, model b", True),
        ("ok, model a", "degraded, model a: kept the old model: it is cut short", False),
        ("ok, model a", "blind, model b: cam0: no such camera", False),
        ("blind, model a: cam0: no such camera", "blind, model b: cam0: no such camera", True),
        ("ok, model a", "degraded, model b: cam0: running on the CPU: no GPU", False),
        ("", "degraded, model b: cam0: running on the CPU: no GPU", True),
    ],
)
def test_an_upgrade_outlasts_a_long_build_and_is_kept_only_if_the_box_is_no_worse(before, status, is_kept):
    script = """
        source "$0"; status_now=$2 seconds=0
        sleep() { seconds=$((seconds + 1)); }
        service_property() {
            if [ $1 = MainPID ]; then echo 7; elif [ $seconds -lt 130 ]; then echo 'blind, model b: preparing the model'
            else echo "$status_now"; fi
        }
        await_service "$1" """
    assert subprocess.run(["bash", "-c", script, SYSTEMD / "releases.sh", before, status]).returncode == (not is_kept)


@pytest.mark.parametrize(
    ("status", "code", "said"),
    [("ok, model b", 0, "unchanged"), ("degraded, model a: kept the old model: it is cut short", 1, "does not run")],
)
def test_a_second_run_after_an_install_that_was_cut_short(tmp_path, status, code, said):
    script = """
        source "$0"; OPT=$PWD CONFIG=$PWD/config.toml UNITS=$PWD/release status_now=$1
        mkdir -p release/venv/bin; ln -s /bin/true release/venv/bin/python; ln -s release current
        touch config.toml release/drone-edge.service
        for name in is_booted systemctl journalctl switch_to sleep; do eval "$name() { :; }"; done
        service_property() { echo "$status_now"; }
        die() { echo "$1"; exit 1; }
        activate $PWD/release"""
    command = ["bash", "-ec", script, SYSTEMD / "releases.sh", status]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, said in result.stdout) == (code, True), result


def repository(folder, packages):
    folder.mkdir()
    for name, version, depends in packages:
        (control := folder / "tree/DEBIAN/control").parent.mkdir(parents=True, exist_ok=True)
        fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: a\nDescription: a\n"
        control.write_text(fields + (f"Depends: {depends}\n" if depends else ""))
        subprocess.run(["dpkg-deb", "--build", folder / "tree", folder], check=True, capture_output=True)
    index_debs(folder)


def test_an_image_gets_its_system_packages_offline_and_no_identity(box, bundle, tmp_path, pip):
    packages = [
        ("nvidia-l4t-made-up", "36.4.3", "made-up"),
        ("nvidia-l4t-made-up", "36.4.7", ""),
        ("made-up", "1:2", ""),
    ]
    repository(tmp_path / "t234", packages)
    for name in ("etc/apt", "var/lib/dpkg"):
        (tmp_path / "rootfs" / name).mkdir(parents=True)
    (tmp_path / "rootfs/etc/apt/sources.list").write_text(f"deb [trusted=yes] copy:{tmp_path}/<SOC> ./\n")
    entry = (
        "Package: {}\nStatus: install ok installed\nArchitecture: arm64\nVersion: {}\nMaintainer: a\nDescription: a\n\n"
    )
    (tmp_path / "rootfs/var/lib/dpkg/status").write_text(
        entry.format("dpkg", 1) + entry.format("nvidia-l4t-core", "36.4.3")
    )
    with altered(bundle, tmp_path / "a bundle") as jetson:
        download_debs(tmp_path / "rootfs", ["nvidia-l4t-made-up"], jetson / "debs")
        (jetson / "sources").mkdir()
        subprocess.run(["cp", f"{pip['PIP_FIND_LINKS']}/pycuda-2026.1.tar.gz", jetson / "sources"], check=True)
        with (jetson / "bundle.env").open("a") as facts, (jetson / "platform.sh").open("a") as platform:
            facts.write("bundle_jetpack=6\n")
            platform.write("choose_platform() { jetpack=6 toolkit= packages=(nvidia-l4t-made-up); }\n")

    box.run("echo '# R36 (release), REVISION: 4.3' >/etc/nv_tegra_release; echo 0123 >/etc/machine-id")
    box.run("mkdir -p /etc/ssh; touch /etc/ssh/ssh_host_rsa_key")
    bake = f"'{jetson}/install.sh' --root {box.root}"
    assert "baked" in box.run(bake, outside=True)
    assert box.run("dpkg-query -W made-up nvidia-l4t-made-up") == "made-up\t1:2\nnvidia-l4t-made-up\t36.4.3"
    assert "pycuda" in box.run(f"ls {CURRENT}/venv/lib/*/site-packages")
    assert (
        box.run("cat /etc/machine-id; find /var/lib/drone-edge /opt/nvidia -type f; find /etc/ssh -name 'ssh_host_*'")
        == ""
    )
    assert box.run("systemctl is-enabled drone-edge") == "enabled"

    box.run(r"mkdir -p /sys/firmware/devicetree/base; printf '1421A23\0' >/sys/firmware/devicetree/base/serial-number")
    box.run(f"test -f /etc/drone-edge/unnamed; {CURRENT}/first-boot.sh; test ! -f /etc/drone-edge/unnamed")
    assert (
        box.run("hostname; cat /etc/hostname; touch /var/lib/drone-edge/outbox.sqlite").split() == ["orin-1421a23"] * 2
    )
    assert "has run as a node" in box.attempt(bake, outside=True).stderr


@pytest.mark.parametrize(("unit", "limit"), [("drone-edge.service", 40), ("site/drone-edge-console.service", 20)])
def test_a_unit_is_hardened(unit, limit):
    analyse = ["systemd-analyze", "security", "--offline=true", f"--threshold={limit}", SYSTEMD / unit]
    try:
        result = subprocess.run(analyse, capture_output=True, text=True)
    except FileNotFoundError:
        pytest.skip("needs systemd's tools")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
def test_a_checkout_installs_with_one_command(box, broker, tmp_path):
    """From the package index, with none of the tests' own packages."""
    checkout = shutil.copytree(SYSTEMD.parent, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "build"))
    box.run("rm /usr/lib/python3/dist-packages/lent.pth")
    assert "installed: " in box.run(f"{checkout}/systemd/install.sh")
    assert "unchanged: " in box.run(f"{checkout}/systemd/install.sh")
    broker.start()
    assert "ok    model" in box.run(f"drone-edge doctor --camera gst:videotestsrc --broker {broker.url}")
    assert not (checkout / "build").exists()
