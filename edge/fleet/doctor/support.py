"""An archive to send with a request for help. It holds no password, key, image or position."""

import json
import platform
import re
import subprocess
import zipfile
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.files import read_text, replacing
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.installed import UNIT, is_installed

HIDDEN = "<hidden>"
_SYSTEM = {
    "jetson-linux.txt": ["cat", "/etc/nv_tegra_release", "/etc/os-release"],
    "packages.txt": ["dpkg-query", "--show", "nvidia-*", "*nvinfer*", "cuda-*", "*gstreamer*"],
    "memory.txt": ["cat", "/proc/meminfo"],
}
# Not the unit's text, whose Environment= lines may hold passwords.
_SERVICE = {"journal.txt": ["journalctl", "--no-pager", "--lines=5000", "--output=short-iso", f"--unit={UNIT}"]}
_ADDRESS = re.compile(r"(?i)\b([a-z][a-z0-9]{1,15}://)(?:\S*@)?([\w.:\[\]-]*)[^\s\"')]*")
_POSITION = ("latitude_deg", "longitude_deg")


def write_support(path: Path, findings: list[Finding], settings: Settings | None) -> None:
    texts = {
        "doctor.txt": "".join(f"{finding}\n" for finding in findings),
        "python.txt": "\n".join([platform.platform(), *sorted(f"{d.name} {d.version}" for d in distributions())]),
    }
    for name, command in (_SYSTEM | (_SERVICE if is_installed() else {})).items():
        with suppress(OSError):
            texts[name] = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    if settings:
        texts["settings.json"] = json.dumps(_shown(settings.model_dump(mode="json")), indent=1, ensure_ascii=False)
    secrets = _secrets(settings) if settings else set()
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name, scrub(text, secrets))


def scrub(text: str, secrets: set[str]) -> str:
    """Of an address only the host and port stay, since cameras take passwords in the path too."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _ADDRESS.sub(r"\1\2", text)


def _shown(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _shown(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_shown(item, key) for item in value]
    if key in _POSITION:
        return HIDDEN
    if key in ("broker", "camera", "source") and isinstance(value, str) and not value.startswith("/dev/"):
        return "gst:..." if value.startswith("gst:") else re.sub(r"(?s)(?<=://).*@|^[^/]*@", "", value)
    return value


def _secrets(settings: Settings) -> set[str]:
    """In case a library has logged one."""
    cameras = settings.named_cameras.values()
    addresses = [settings.broker, *(camera.source for camera in cameras)]
    typed = [address.rpartition("@")[0].split("://", 1)[-1].partition(":")[2] for address in addresses]
    given = [settings.broker_password, settings.camera_password, *(camera.password for camera in cameras)]
    files = [settings.broker_password_file, settings.camera_password_file, *(c.password_file for c in cameras)]
    secrets = {*typed, *map(unquote, typed), *(secret.get_secret_value() for secret in given if secret)}
    for file in filter(None, files):
        with suppress(DroneEdgeError):
            secrets.add(read_text(file).strip())
    return secrets - {""}
