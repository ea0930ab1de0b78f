import re
import subprocess
import tarfile

import onnx
import pytest
import tomli

from drone_edge.config.settings import load_settings
from drone_edge.core.errors import InputError
from drone_edge.fleet.config import node_config, site_config
from drone_edge.fleet.installed import INSTALLER_DIR, MODEL_PATH
from drone_edge.fleet.jetpack import find_target
from drone_edge.fleet.wheels import build_wheels
from drone_edge.model.file import load_model
from tests.support.command import drone_edge
from tests.support.fleet import make_bundle
from tests.support.opsets import GROUP_NORM, small_yolo, versions


def test_a_jetpack_bundle_holds_that_platforms_wheels_and_is_summed(tmp_path, pip):
    bundle = make_bundle(tmp_path, "--jetpack", "6.2", pip=pip)
    wheels = {path.name.split("-")[0]: path.name for path in (bundle / "wheels").iterdir()}
    assert wheels["numpy"] == "numpy-1.26-cp310-cp310-manylinux_2_28_aarch64.whl"
    assert wheels["cuda_bindings"].startswith("cuda_bindings-12.")
    assert {"drone_edge", "pip", "pytools", "builder", "backport"} < set(wheels)  # pycuda's needs; one of Python 3.10's
    assert not {"torch", "onnxsim", "aiohttp", "pycuda"} & set(wheels)
    assert [path.name for path in (bundle / "sources").iterdir()] == ["pycuda-2026.1.tar.gz"]
    assert load_model(bundle / "model.onnx").digest == load_model().digest
    facts = "bundle_format=1\nbundle_version=0.1.0\nbundle_jetpack=6\nbundle_python='Python 3.10 on aarch64'\n"
    assert (bundle / "bundle.env").read_text() == facts

    summed = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=bundle, text=True).splitlines()
    with tarfile.open(tmp_path / "drone-edge-bundle.tar") as archive:
        assert len(summed) == sum(member.isfile() for member in archive) - 1
        assert archive.getmember("drone-edge-bundle/install.sh").mode == 0o755
    assert (tmp_path / "drone-edge-bundle.tar").stat().st_mode & 0o77 == 0

    with pytest.MonkeyPatch.context() as patch:
        for name, value in pip.items():
            patch.setenv(name, value)
        build_wheels(bundle / "sources", bundle / "wheels")
    assert list(bundle.glob("wheels/pycuda-*.whl"))


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("R36 (release), REVISION: 4.0", "6 3.10"),
        ("R36 (release), REVISION: 5.0", "6 3.10"),
        ("R39 (release), REVISION: 2.1", "7 3.12"),
        ("R32 (release), REVISION: 7.4", "JetPack 4 (Jetson Linux R32.7) is not supported"),
        ("R35 (release), REVISION: 4.1", "JetPack 5 (Jetson Linux R35.4) is not supported"),
        ("R36 (release), REVISION: 3.0", "JetPack 6.0 (Jetson Linux R36.3) is not supported"),
        ("R38 (release), REVISION: 2.0", "JetPack 7.0 or 7.1 (Jetson Linux R38.2) is not supported"),
    ],
)
def test_a_release_is_known_or_refused_by_name(tmp_path, release, expected):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nv_tegra_release").write_text(f"# {release}, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n")
    try:
        target = find_target(tmp_path)
        found = f"{target.jetpack} {target.python}"
    except InputError as error:
        found = str(error).partition(":")[0]
    assert found == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--jetpack", "5.1"], "JetPack 5.1 is not supported"), (["--jetpack", "7.2", "--rootfs", "/proc"], "--no-debs")],
)
def test_a_bundle_that_could_not_install_is_refused(tmp_path, options, cause):
    result = drone_edge("bundle", *options, "-o", tmp_path / "b.tar")
    assert (result.returncode, cause in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_bundles_model_has_an_opset_that_the_box_reads(tmp_path, pip):
    onnx.save(small_yolo(22, 11), tmp_path / "new.onnx")
    bundle = make_bundle(tmp_path, "--jetpack", "6.2", "--model", "new.onnx", pip=pip)
    assert versions(onnx.load(bundle / "model.onnx")) == ({20}, 10)

    onnx.save(small_yolo(21, 10, GROUP_NORM), tmp_path / "new.onnx")
    options = "--jetpack", "6.2", "--no-debs", "--model", tmp_path / "new.onnx"
    result = drone_edge("bundle", *options, "-o", tmp_path / "b.tar")
    assert (result.returncode, "GroupNormalization" in result.stderr) == (2, True)
    assert not (tmp_path / "b.tar").exists()


@pytest.mark.parametrize("line", ['node = "a"', 'broker-key = "a"', 'model = "a"', 'state_dir = "/a"', "sight = 1"])
def test_a_sites_config_holds_no_identity_and_no_mistake(tmp_path, line):
    (tmp_path / "site.toml").write_text(line)
    with pytest.raises(InputError, match=line.split()[0].replace("-", "_")):
        site_config(tmp_path / "site.toml")


def test_a_sites_config_keeps_its_comments_and_gains_the_model(tmp_path):
    (tmp_path / "site.toml").write_bytes('\ufeff[cameras.a] # été\r\nsource = "csi://0"\r\n'.encode())
    text = site_config(tmp_path / "site.toml")
    assert "# été" in text
    assert tomli.loads(text) == {"model": str(MODEL_PATH), "cameras": {"a": {"source": "csi://0"}}}


def test_the_shipped_config_is_valid_with_its_examples_switched_on(tmp_path):
    (tmp_path / "config.toml").write_text(
        re.sub(r"(?m)^# (?=\[|\w+ = )", "", (INSTALLER_DIR / "config.toml").read_text())
    )
    settings = load_settings({}, tmp_path / "config.toml")
    assert (settings.topic, settings.cameras["cam0"].pose.heading_deg) == ("drone-edge/airport/north-3", 40)


@pytest.mark.parametrize(
    ("site", "node", "remote"),
    [("", "{}", "setup"), ('remote = "off"', "{}", "off"), ("", '{"remote": "view"}', "view")],
)
def test_a_node_of_the_playbook_can_be_set_up_unless_the_site_says_otherwise(tmp_path, site, node, remote):
    (tmp_path / "site.toml").write_text(site)
    (tmp_path / "node.json").write_text(node)
    assert tomli.loads(node_config(tmp_path / "site.toml", tmp_path / "node.json")) == {"remote": remote}


def test_a_cameras_own_model_is_refused_as_the_bundle_would_lack_it(tmp_path):
    (tmp_path / "site.toml").write_text('[cameras.thermal]\nmodel = "thermal.onnx"')
    with pytest.raises(InputError, match="gives thermal a model"):
        site_config(tmp_path / "site.toml")


@pytest.mark.parametrize(
    ("node", "cause"),
    [('{"cameras": {"cam0": {"poze": {}}}}', "pose"), ("{", "node.json"), ('{"model": null}', "node.json"), ("[]", "")],
)
def test_a_nodes_bad_settings_are_named(tmp_path, node, cause):
    (tmp_path / "node.json").write_text(node)
    with pytest.raises(InputError, match=cause or "node's settings"):
        node_config(INSTALLER_DIR / "config.toml", tmp_path / "node.json")
