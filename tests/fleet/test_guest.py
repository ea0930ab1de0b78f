import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.fleet import altered, certify, dependency_folders, empty_wheel, lend_dependencies, site_broker_config
from tests.support.models import bright_box_model

GUEST = Path(__file__).parents[1] / "support/v4l2-guest.sh"
NODE = {
    "node": "north-3",
    "cameras": {"cam0": {"source": "/dev/video0"}},
    "broker": "mqtts://127.0.0.1",
    "broker_ca": "/etc/drone-edge/tls/ca.crt",
    "broker_cert": "/etc/drone-edge/tls/north-3.crt",
    "broker_key": "/etc/drone-edge/tls/north-3.key",
}


def make_bundles(bundle, folder):
    with altered(bundle, folder / "first") as first:
        bright_box_model().save(first / "model.onnx")
    with altered(first, folder / "remodelled") as remodelled:
        bright_box_model(labels=("uav",)).save(remodelled / "model.onnx")
    with altered(remodelled, folder / "bad-model") as bad:
        (bad / "model.onnx").write_text("not a model")
    with altered(remodelled, folder / "upgraded") as upgraded:
        empty_wheel(upgraded / "wheels", "added", "1.0")
    with altered(remodelled, folder / "bad-release") as bad:
        unit = bad / "drone-edge.service"
        unit.write_text(unit.read_text().replace("ExecStart=", "ExecStart=/bin/false "))


@pytest.mark.slow
@pytest.mark.timeout(3700)
def test_a_node_lives_through_faults_and_updates_under_systemd(bundle, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    make_bundles(bundle, work)
    certify(work / "certs", "broker", "127.0.0.1")
    certify(work / "certs", "centre", "north-3")
    site_broker_config(work, work / "first/site/acl", 8883)
    (work / "node.json").write_text(json.dumps(NODE))
    (work / "lend.sh").write_text(lend_dependencies(""))
    script = shutil.copy(Path(__file__).with_name("life-in-guest.sh"), work)
    monkeypatch.setenv("GUEST_OUT", str(out := tmp_path / "out"))
    monkeypatch.setenv("GUEST_TIMEOUT", "3600")
    monkeypatch.setenv("GUEST_SHARE", ":".join(["/var/lib/dpkg", *dependency_folders()]))

    assert subprocess.run([GUEST, script], cwd=work).returncode == 0
    assert (out / "output").read_text().count("passed: ") == 10
    assert (out / "verify").read_text() == ""
    assert (out / "journal").read_text().count("Watchdog timeout") == 1
    alert = json.loads((out / "alerts").read_text().splitlines()[0])
    assert (alert["source"], alert["data"]["test"]) == ("drone-edge/airport/north-3", False)
    findings = {finding["check"]: finding for finding in map(json.loads, (out / "doctor").read_text().splitlines())}
    assert {findings[check]["status"] for check in ("groups", "gstreamer", "broker")} == {"ok"}
    assert findings["camera"]["status"] == "skip"
    assert (findings["groups"]["detail"], "640x480" in findings["camera"]["detail"]) == ("drone-edge is in video", True)
    assert b"cam0 (/dev/video0)" in zipfile.ZipFile(out / "support.zip").read("journal.txt")
