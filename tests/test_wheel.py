import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from PIL import Image

from drone_edge.synthetic.sky import SkyScene

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
sys.path.insert(0, "site")
from drone_edge import cli
assert "site" in cli.__file__
cli.main()
"""


def test_the_wheel_holds_the_kernels_and_the_model_and_runs_without_torch(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info")
    source = shutil.copytree(Path(__file__).parents[1], tmp_path / "source", ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert {name.split("/")[0].split("-")[0] for name in names} == {"drone_edge"}
    assert {f"drone_edge/plugins/{file.name}" for file in source.glob("plugins/*.cu*")} < names
    installer_files = (file.relative_to(source) for file in source.glob("systemd/**/*") if file.is_file())
    assert {f"drone_edge/fleet/{file}" for file in installer_files} < names
    Image.fromarray(SkyScene((640, 360)).render(6)).save(tmp_path / "sky.png")
    command = [sys.executable, "-c", WITHOUT_TORCH, "detect", "sky.png"]
    assert "sky.png  drone" in subprocess.check_output(command, cwd=tmp_path, text=True)
