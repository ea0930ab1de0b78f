import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tensorrt_bindings import LEAN_RUNTIME, VERSIONS, environment, has_registry

CHECKS = Path(__file__).with_name("with_bindings")
DRIVER_CHECKS = CHECKS / "check_driver.py"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("marks", ["not gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_checks_pass_with_real_bindings(version, marks, tmp_path):
    run_checks(sorted(set(CHECKS.glob("check_*.py")) - {DRIVER_CHECKS}), version, marks, tmp_path)


@pytest.mark.parametrize("version", [version for version in VERSIONS if version.startswith("10.")])
def test_the_plugins_work_from_cpp_through_the_real_registry(version, tmp_path):
    if not has_registry(version):
        pytest.skip(f"TensorRT's lean runtime is not at {LEAN_RUNTIME}")
    run_checks([DRIVER_CHECKS], version, "not gpu", tmp_path)


def run_checks(checks, version, marks, tmp_path):
    """A process can load only one version, so each gets its own."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", marks, *checks]
    result = subprocess.run(command, env=environment(version, tmp_path), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
