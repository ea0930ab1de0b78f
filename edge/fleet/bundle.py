"""One archive from which a box installs with no network."""

import logging
import shlex
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from drone_edge.config.settings import Settings
from drone_edge.files import read_toml, replacing
from drone_edge.fleet.config import site_config
from drone_edge.fleet.debs import gather_debs
from drone_edge.fleet.installed import RECIPES
from drone_edge.fleet.jetpack import Target
from drone_edge.fleet.tools import sha256_of
from drone_edge.fleet.wheels import build_wheels, gather_wheels
from drone_edge.model.file import load_model
from drone_edge.verification.policy import Policy

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
NAME = "drone-edge-bundle"


def make_bundle(
    output: Path, target: Target, *, model: Path | None, config: Path | None, rootfs: Path | None, prebuild: bool
) -> None:
    """System packages are those for `rootfs`, if it is given. With `prebuild`, pycuda is compiled here."""
    config = config or RECIPES / "config.toml"
    config_text, loaded = site_config(config), load_model(model)
    settings = Settings.model_validate(read_toml(config))  # without this machine's variables
    Policy.for_model(loaded.spec, settings.alert_on).require_drone_class()
    facts = {
        "format": str(FORMAT_VERSION),
        "version": version("drone-edge"),
        "jetpack": target.jetpack,
        "python": f"Python {target.python} on {target.machine}",
    }
    # Beside the output, as /tmp may be too small for the CUDA toolkit.
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=output.parent.resolve()) as work:
        folder = Path(shutil.copytree(RECIPES, Path(work, NAME), copy_function=shutil.copyfile))
        (folder / "bundle.env").write_text("".join(f"bundle_{k}={shlex.quote(v)}\n" for k, v in facts.items()))
        (folder / "config.toml").write_text(config_text, "utf-8")
        (folder / "site/acl").write_text((RECIPES / "site/acl").read_text().replace("@SITE@", settings.site), "utf-8")
        loaded.save(folder / "model.onnx")
        log.info("fetching the wheels for %s", facts["python"])
        gather_wheels(target, folder / "wheels", folder / "sources")
        if prebuild:
            log.info("building pycuda, which takes minutes")
            build_wheels(folder / "sources", folder / "wheels")
        if rootfs:
            log.info("fetching the system packages for %s", rootfs)
            gather_debs(rootfs, target.packages, folder / "debs")
        _pack(folder, output)


def _pack(folder: Path, output: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    (folder / "SHA256SUMS").write_text("".join(f"{sha256_of(path)}  {path.relative_to(folder)}\n" for path in files))
    with replacing(output) as partial:
        partial.touch(0o600)  # the config may hold passwords
        with tarfile.open(partial, "w:gz") if output.suffix in (".gz", ".tgz") else tarfile.open(partial, "w") as tar:
            tar.add(folder, NAME, filter=_plain)


def _plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """With no owner or date, so that the same contents give the same archive, and no box's clock is behind it."""
    entry.uid = entry.gid = entry.mtime = 0
    entry.uname = entry.gname = "root"
    is_private = entry.name.endswith("config.toml")
    entry.mode = 0o755 if entry.isdir() or entry.name.endswith(".sh") else 0o600 if is_private else 0o644
    return entry
