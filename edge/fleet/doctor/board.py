"""Check the Jetson itself. Each check reads the files under `root`."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.jetpack import find_target

WARN_MARGIN_C = 10
_POWER_MODE = re.compile(r"(?m)^< *POWER_MODEL +ID=(\d+) +NAME=(\w+)")


def check_board(root: Path) -> Finding:
    """Check that the board is a Jetson Orin."""
    model = root / "sys/firmware/devicetree/base/model"
    name = model.read_text().strip("\0\n") if model.exists() else "no Jetson"
    if "orin" in name.lower():
        return Finding("board", "ok", name)
    return Finding("board", "warn", f"{name}, not an Orin", "use a Jetson Orin; a CPU keeps up with far fewer pixels")


def check_jetpack(root: Path) -> Finding:
    """Check that the JetPack release is supported."""
    try:
        target = find_target(root)
    except InputError as error:
        problem, _, fix = str(error).partition(": ")
        return Finding("jetpack", "fail", problem, fix)
    if not target.is_jetson:
        return Finding("jetpack", "skip", "not installed")
    release = (root / "etc/nv_tegra_release").read_text().lstrip("# ").split(", GCID")[0].strip()
    return Finding("jetpack", "ok", f"JetPack {target.jetpack}, Jetson Linux {release}")


def check_power(root: Path) -> Finding:
    """Check that the fastest power mode is on. Modes are found by name, as their numbers differ between modules."""
    table = root / "etc/nvpmodel.conf"
    if not table.exists():
        return Finding("power mode", "skip", "this machine has no nvpmodel")
    mode_ids = {name: mode_id for mode_id, name in _POWER_MODE.findall(table.read_text())}
    result = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, timeout=30)
    if not (found := re.search(r"Power Mode: *(\w+)", result.stdout)):
        return Finding("power mode", "warn", "nvpmodel names no mode", "sudo systemctl restart nvpmodel")
    current = found[1]
    best = max(mode_ids, key=_mode_rank)
    if _mode_rank(current) >= _mode_rank(best):
        return Finding("power mode", "ok", current)
    fix = f"if the supply and the cooling allow: sudo nvpmodel -m {mode_ids[best]}, then reboot"
    return Finding("power mode", "warn", f"{current}, which is slower than {best}", fix)


def _mode_rank(mode: str) -> tuple[bool, bool, int]:
    """Return a key that sorts power modes from the slowest to the fastest."""
    watts = re.search(r"(\d+)W", mode)
    return "MAXN" in mode, "SUPER" in mode, int(watts[1]) if watts else 0


def check_temperature(root: Path) -> Finding:
    """Check the thermal zone that is nearest to its own limit."""
    zones = []
    for zone in root.glob("sys/devices/virtual/thermal/thermal_zone*"):
        with suppress(OSError, ValueError, TypeError):  # a zone that is powered down fails to read
            temperature_c = int((zone / "temp").read_bytes()) / 1000
            limit_c = _limit_c(zone)
            name = (zone / "type").read_text().strip()
            zones.append((limit_c - temperature_c, f"{name} is at {temperature_c:.0f} C", limit_c))
    if not zones:
        return Finding("temperature", "skip", "no thermal zone has a limit")
    margin_c, reading, limit_c = min(zones)
    detail = f"{reading}, and its limit is {limit_c:.0f} C"
    if margin_c > WARN_MARGIN_C:
        return Finding("temperature", "ok", detail)
    fix = "check the fan, shade the enclosure, or choose a lower power mode"
    return Finding("temperature", "warn" if margin_c > 0 else "fail", detail, fix)


def _limit_c(zone: Path) -> float:
    """Return the highest temperature at which a zone throttles, or else the one at which it shuts down.

    Other trip points only speed up the fan.
    """
    trips: dict[str, list[int]] = {}
    for kind in zone.glob("trip_point_*_type"):
        millidegrees = int(kind.with_name(kind.name.replace("_type", "_temp")).read_bytes())
        trips.setdefault(kind.read_text().strip(), []).append(millidegrees)
    return max(trips.get("passive") or trips.get("critical") or []) / 1000
