"""Write an archive to send with a request for help. It holds no password, key, image or position."""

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
from drone_edge.core.address import Address
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.files import read_text, replacing
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.installed import UNIT, is_installed

HIDDEN = "<hidden>"
_SYSTEM_COMMANDS = {
    "jetson-linux.txt": ["cat", "/etc/nv_tegra_release", "/etc/os-release"],
    "packages.txt": ["dpkg-query", "--show", "nvidia-*", "*nvinfer*", "cuda-*", "*gstreamer*"],
    "memory.txt": ["cat", "/proc/meminfo"],
}
# Not the unit's text, whose Environment= lines may hold passwords.
_SERVICE_COMMANDS = {
    "journal.txt": ["journalctl", "--no-pager", "--lines=5000", "--output=short-iso", f"--unit={UNIT}"]
}
_ADDRESS = re.compile(r"(?i)\b[a-z][a-z0-9]{1,15}://(?:\S*@)?[^\s\"')]*")
_POSITION_KEYS = ("latitude_deg", "longitude_deg")


def write_support_archive(path: Path, findings: list[Finding], settings: Settings | None) -> None:
    """Write a ZIP file of the findings, the settings, the package versions and the log, without their secrets."""
    packages = sorted(f"{package.name} {package.version}" for package in distributions())
    texts = {
        "doctor.txt": "".join(f"{finding}\n" for finding in findings),
        "python.txt": "\n".join([platform.platform(), *packages]),
    }
    commands = _SYSTEM_COMMANDS | (_SERVICE_COMMANDS if is_installed() else {})
    for name, command in commands.items():
        with suppress(OSError):
            texts[name] = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    if settings:
        redacted = _redact_settings(settings.model_dump(mode="json"))
        texts["settings.json"] = json.dumps(redacted, indent=1, ensure_ascii=False)
        texts |= _engine_logs(settings.state_dir)
    secrets = _collect_secrets(settings) if settings else set()
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name, redact(text, secrets))


def _engine_logs(state_dir: Path) -> dict[str, str]:
    """Return the builder's logs and the record of each build, by their paths in the state folder."""
    with suppress(OSError):
        paths = [path for path in state_dir.glob("engines/*/*") if path.suffix in (".log", ".json")]
        return {str(path.relative_to(state_dir)): path.read_text(errors="replace") for path in paths}
    return {}


def redact(text: str, secrets: set[str]) -> str:
    """Hide the secrets in a text, and cut each URL down to its scheme, host and port.

    The path is removed because some cameras take a password there.
    """
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _ADDRESS.sub(lambda found: _shown(found[0]), text)


def _shown(url: str) -> str:
    try:
        return Address.parse(url).shown
    except InputError:
        return f"{url.partition('://')[0]}://..."


def _redact_settings(value: Any, key: str = "") -> Any:
    """Return the settings without positions, GStreamer pipelines, and the logins in addresses."""
    if isinstance(value, dict):
        return {name: _redact_settings(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_redact_settings(item, key) for item in value]
    if key in _POSITION_KEYS:
        return HIDDEN
    if key in ("broker", "camera", "source") and isinstance(value, str) and not value.startswith("/dev/"):
        if value.startswith("gst:"):
            return "gst:..."
        return _shown(value) if "://" in value else re.sub(r"(?s)^[^/]*@", "", value)
    return value


def _collect_secrets(settings: Settings) -> set[str]:
    """Return every password of the settings, in case a library has logged one."""
    cameras = settings.named_cameras.values()
    addresses = [settings.broker, *(camera.source for camera in cameras)]
    in_addresses = [address.rpartition("@")[0].split("://", 1)[-1].partition(":")[2] for address in addresses]
    in_keys = [settings.broker_password, settings.camera_password, *(camera.password for camera in cameras)]
    files = [settings.broker_password_file, settings.camera_password_file, *(c.password_file for c in cameras)]
    secrets = {*in_addresses, *map(unquote, in_addresses), *(secret.get_secret_value() for secret in in_keys if secret)}
    for file in filter(None, files):
        with suppress(DroneEdgeError):
            secrets.add(read_text(file).strip())
    return secrets - {""}
