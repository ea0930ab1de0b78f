"""Run pip, apt and dpkg, and sum what they fetch."""

import hashlib
import subprocess
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError


def run_tool(purpose: str, *command: str | Path, env: dict[str, str] | None = None) -> str:
    """Returns its output. `purpose` follows "cannot" in the error."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    except FileNotFoundError:
        raise DroneEdgeError(f"cannot {purpose}: this machine has no {command[0]}") from None
    if result.returncode:
        complaints = (result.stderr.strip() or result.stdout.strip()).splitlines()[-8:]
        raise DroneEdgeError("\n  ".join([f"cannot {purpose}:", *complaints]))
    return result.stdout


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
