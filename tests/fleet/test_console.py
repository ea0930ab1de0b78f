import json
import platform
import shutil
from pathlib import Path

import pytest
import yaml

from drone_edge.centre import read_check
from drone_edge.centre.console.users import set_password
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.fleet.console import check_broker, check_page
from drone_edge.fleet.jetpack import console_target
from tests.support.centre import console
from tests.support.fleet import certify, make_bundle, site_broker_config

THIS_MACHINE = "--console", platform.python_version(), "--machine", platform.machine()
JOB = """[Unit]
Wants=systemd-journald.service dbus.socket
After=systemd-journald.service dbus.socket
SuccessAction=exit-force
FailureAction=exit-force
[Service]
WorkingDirectory={0}
ExecStart={0}/console-in-container.sh
StandardOutput=file:{0}/output
"""


def test_the_consoles_bundle_installs_offline_but_claims_no_success_without_systemd(box, bundle, pip, tmp_path):
    own = make_bundle(tmp_path, *THIS_MACHINE, pip=pip)
    assert {"aiohttp", "argon2_cffi"} < {path.name.split("-")[0] for path in (own / "wheels").iterdir()}
    assert "for a console, and not for a node" in box.attempt(f"{own}/install.sh").stderr
    assert "for a node, and not for a console" in box.attempt(f"{bundle}/install.sh --console").stderr
    result = box.attempt(f"install -D /dev/null /etc/drone-edge-console/options; {own}/install.sh --console")
    assert (result.returncode, "systemd is not running" in result.stderr) == (1, True)
    assert box.run("systemd-analyze verify --recursive-errors=no drone-edge-console.service 2>&1") == ""


@pytest.mark.parametrize("python", ["3.9", "3", "python3.12", ""])
def test_a_python_that_cannot_run_the_console_is_refused(python):
    with pytest.raises(InputError, match=r"3\.10 or later"):
        console_target(python, "x86_64")


def test_the_check_wants_the_page_with_a_login_at_an_address_of_its_certificate(broker, tmp_path):
    certify(tmp_path, "https", "127.0.0.1")
    set_password(tmp_path / "users", "night", "long enough")
    https = {"certificate": tmp_path / "https.crt", "key": tmp_path / "https.key"}
    with console(broker.url, tmp_path, users=tmp_path / "users", **https) as url:
        check_page(url, https["certificate"])
        with pytest.raises(DroneEdgeError, match="not valid for 'localhost'"):
            check_page(url.replace("127.0.0.1", "localhost"), https["certificate"])
    with console(broker.url, tmp_path, **https) as url, pytest.raises(DroneEdgeError, match="with 200, and not 401"):
        check_page(url, https["certificate"])


def test_the_check_wants_a_certificate_that_may_read(site, monkeypatch):
    check_broker(site.url, site.certificates)
    monkeypatch.setattr(read_check, "PROBE_WAIT_S", 0.1)
    for suffix in ("crt", "key"):
        shutil.copy(site.certificates / f"north-3.{suffix}", site.certificates / f"centre.{suffix}")
    with pytest.raises(DroneEdgeError, match="would get no alerts"):
        check_broker(site.url, site.certificates)


@pytest.mark.slow
def test_the_playbook_runs_the_console_under_systemd(box, bundle, tmp_path):
    """With the real wheels from the package index, in a container that has only a loopback of its own."""
    own = make_bundle(tmp_path, *THIS_MACHINE)
    for names in (("broker", "127.0.0.1"), ("https", "127.0.0.1"), ("centre",)):
        certify(tmp_path / "certs", *names)
    site_broker_config(tmp_path, shutil.copy(bundle / "site/acl", tmp_path), 8883)
    set_password(tmp_path / "users", "night", "long enough")
    group = yaml.safe_load((own / "site/inventory.yml").read_text().replace("10.0.0.2", "127.0.0.1"))["console"]
    group["hosts"]["site-server"] |= {
        "certificates": "certs",
        "console_options": "--video-gb 5 --site 'airport'",
        "ansible_connection": "local",
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_become": False,
    }
    (tmp_path / "inventory.json").write_text(json.dumps({"console": group}))
    shutil.copy(Path(__file__).with_name("console-in-container.sh"), tmp_path)
    (tmp_path / "job.service").write_text(JOB.format(tmp_path))
    # None of this machine's services start, and only Ansible keeps the tests' packages.
    box.run(f"""
        rm -r /etc/systemd/system/* /usr/lib/systemd/system/sysinit.target.wants /usr/lib/systemd/system-generators
        cp {tmp_path}/job.service /etc/systemd/system
        echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        sed -i 's,] = ,&[] if sys.prefix != "/usr" else ,' /usr/lib/python3/dist-packages/lent.pth""")
    container = f"""
        umount -l {box.root}/proc {box.root}/dev
        systemd-nspawn -qD {box.root} --bind {tmp_path} --register=no --keep-unit --private-network \\
            --link-journal=no --resolv-conf=off --timezone=off --boot systemd.unit=job.service"""
    result = box.attempt(container, outside=True)
    output = (tmp_path / "output").read_text() if (tmp_path / "output").exists() else result.stdout + result.stderr
    print(output)
    assert (result.returncode, output.count("passed: ")) == (0, 8)
