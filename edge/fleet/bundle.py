"""Make a bundle: one archive from which a box installs with no network."""

import logging
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from drone_edge.config.settings import Settings
from drone_edge.files import read_toml, replacing
from drone_edge.fleet.config import site_config
from drone_edge.fleet.debs import download_debs
from drone_edge.fleet.installed import INSTALLER_DIR
from drone_edge.fleet.jetpack import TargetPlatform
from drone_edge.fleet.tools import sha256_of
from drone_edge.fleet.wheels import build_wheels, download_wheels
from drone_edge.model.file import load_model
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FOLDER_NAME = "drone-edge-bundle"
CONSOLE_FOLDER_NAME = "drone-edge-console"


def make_bundle(
    output: Path,
    target: TargetPlatform,
    *,
    model: Path | None,
    config: Path | None,
    rootfs: Path | None,
    prebuild: bool,
) -> None:
    """Write a bundle for the target platform to `output`.

    With `rootfs`, it also holds the system packages for that root folder. With `prebuild`, pycuda is compiled here.
    """
    config = config or INSTALLER_DIR / "config.toml"
    config_text = site_config(config)
    loaded_model = load_model(model, for_jetson=True)
    settings = Settings.model_validate(read_toml(config))  # without this machine's environment variables
    Policy.for_model(loaded_model.spec, settings).require_drone_class()
    with _bundling(output, target, FOLDER_NAME, {"jetpack": target.jetpack}) as folder:
        (folder / "config.toml").write_text(config_text, "utf-8")
        acl = (INSTALLER_DIR / "site/acl").read_text().replace("@SITE@", settings.site)
        (folder / "site/acl").write_text(acl, "utf-8")
        loaded_model.save(folder / "model.onnx")
        if prebuild:
            log.info("building pycuda, which takes minutes")
            build_wheels(folder / "sources", folder / "wheels")
        if rootfs:
            log.info("fetching the system packages for %s", rootfs)
            download_debs(rootfs, target.packages, folder / "debs")


def make_console_bundle(output: Path, target: TargetPlatform) -> None:
    """Write a bundle that holds the console, for a server of the target platform, to `output`."""
    with _bundling(output, target, CONSOLE_FOLDER_NAME, {"for": "console"}) as folder:
        (folder / "config.toml").unlink()
        (folder / "site/acl").unlink()  # only a node's bundle knows the site's name


@contextmanager
def _bundling(output: Path, target: TargetPlatform, name: str, facts: dict[str, str]) -> Iterator[Path]:
    """Yield a folder that has the installer and the wheels, and then write it to `output`."""
    python = f"Python {target.python} on {target.machine}"
    facts = {"format": str(FORMAT_VERSION), "version": version("drone-edge"), **facts, "python": python}
    # Beside the output, as /tmp may be too small for the CUDA toolkit.
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=output.parent.resolve()) as work:
        folder = Path(shutil.copytree(INSTALLER_DIR, Path(work, name), copy_function=shutil.copyfile))
        variables = (f"bundle_{key}={shlex.quote(value)}\n" for key, value in facts.items())
        (folder / "bundle.env").write_text("".join(variables))
        log.info("fetching the wheels for %s", python)
        download_wheels(target, folder / "wheels", folder / "sources")
        yield folder
        _pack(folder, output)


def _pack(folder: Path, output: Path) -> None:
    """Add the checksums to the folder, and write it as a tar archive."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    (folder / "SHA256SUMS").write_text("".join(f"{sha256_of(path)}  {path.relative_to(folder)}\n" for path in files))
    with replacing(output) as partial:
        partial.touch(0o600)  # the config may hold passwords
        is_compressed = output.suffix in (".gz", ".tgz")
        with tarfile.open(partial, "w:gz") if is_compressed else tarfile.open(partial, "w") as tar:
            tar.add(folder, folder.name, filter=_normalise_entry)


def _normalise_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Remove an entry's owner and date, and set its mode.

    So the same contents give the same archive, and no file is dated in the future for a box with a wrong clock.
    """
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = "root"
    if entry.isdir() or entry.name.endswith(".sh"):
        entry.mode = 0o755
    elif entry.name.endswith("config.toml"):
        entry.mode = 0o600
    else:
        entry.mode = 0o644
    return entry
