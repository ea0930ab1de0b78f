"""What the board reports of its power and memory."""

import re
from contextlib import suppress
from pathlib import Path

MONITORS = Path("/sys/class/hwmon")


def power_w() -> dict[str, float]:
    """Return the power of each rail of a Jetson's INA3221 monitors."""
    rails = {}
    for label in MONITORS.glob("hwmon*/in[1-3]_label"):
        folder = label.parent
        channel = label.name[2]
        with suppress(OSError, ValueError):
            if (folder / "name").read_text().strip() == "ina3221":
                volts = int((folder / f"in{channel}_input").read_text()) / 1000
                amperes = int((folder / f"curr{channel}_input").read_text()) / 1000
                rails[label.read_text().strip()] = volts * amperes
    return rails


def peak_resident_mb() -> float:
    """Return the peak resident size of this process."""
    return _megabytes("/proc/self/status", "VmHWM")


def available_mb() -> float:
    """Return the system's available memory. A Jetson's GPU takes from it too, outside any process's resident size."""
    return _megabytes("/proc/meminfo", "MemAvailable")


def _megabytes(file: str, key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(file).read_text())[0]) * 1024 / 1e6
