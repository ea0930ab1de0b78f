"""Run pip, apt and dpkg, and compute the checksums of files."""

import hashlib
import subprocess
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError


def run_tool(purpose: str, *command: str | Path, env: dict[str, str] | None = None) -> str:
    """Run a command and return its output. If it fails, the error says "cannot" and then `purpose`."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    except FileNotFoundError:
        raise DroneEdgeError(f"cannot {purpose}: this machine has no {command[0]}") from None
    if result.returncode:
        last_lines = (result.stderr.strip() or result.stdout.strip()).splitlines()[-8:]
        raise DroneEdgeError("\n  ".join([f"cannot {purpose}:", *last_lines]))
    return result.stdout


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
