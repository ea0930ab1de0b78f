"""The Jetson itself. Each check reads the files under `root`."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from drone_edge.core.errors import InputError
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.jetpack import find_target

WARM_MARGIN_C = 10


def check_board(root: Path) -> Finding:
    model = root / "sys/firmware/devicetree/base/model"
    name = model.read_text().strip("\0\n") if model.exists() else "no Jetson"
    if "orin" in name.lower():
        return Finding("board", "ok", name)
    return Finding("board", "warn", f"{name}, not an Orin", "use a Jetson Orin; a CPU keeps up with far fewer pixels")


def check_jetpack(root: Path) -> Finding:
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
    """The modes' numbers differ from one module to the next, so they are found by name."""
    table = root / "etc/nvpmodel.conf"
    if not table.exists():
        return Finding("power mode", "skip", "this machine has no nvpmodel")
    modes = {
        name: number for number, name in re.findall(r"(?m)^< *POWER_MODEL +ID=(\d+) +NAME=(\w+)", table.read_text())
    }
    answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, timeout=30)
    if not (now := re.search(r"Power Mode: *(\w+)", answer.stdout)):
        return Finding("power mode", "warn", "nvpmodel names no mode", "sudo systemctl restart nvpmodel")
    best = max(modes, key=_power)
    if _power(now[1]) >= _power(best):
        return Finding("power mode", "ok", now[1])
    fix = f"if the supply and the cooling allow: sudo nvpmodel -m {modes[best]}, then reboot"
    return Finding("power mode", "warn", f"{now[1]}, which is slower than {best}", fix)


def _power(mode: str) -> tuple[bool, bool, int]:
    watts = re.search(r"(\d+)W", mode)
    return "MAXN" in mode, "SUPER" in mode, int(watts[1]) if watts else 0


def check_temperature(root: Path) -> Finding:
    zones = []
    for zone in root.glob("sys/devices/virtual/thermal/thermal_zone*"):
        with suppress(OSError, ValueError, TypeError):  # a zone that is powered down fails to read
            now_c, limit_c = int((zone / "temp").read_bytes()) / 1000, _limit_c(zone)
            zones.append((limit_c - now_c, f"{(zone / 'type').read_text().strip()} is at {now_c:.0f} C", limit_c))
    if not zones:
        return Finding("temperature", "skip", "no thermal zone has a limit")
    margin_c, reading, limit_c = min(zones)
    detail = f"{reading}, and its limit is {limit_c:.0f} C"
    if margin_c > WARM_MARGIN_C:
        return Finding("temperature", "ok", detail)
    fix = "check the fan, shade the enclosure, or choose a lower power mode"
    return Finding("temperature", "warn" if margin_c > 0 else "fail", detail, fix)


def _limit_c(zone: Path) -> float:
    """The highest point at which it throttles, or else that at which it shuts down. Others only speed up the fan."""
    trips: dict[str, list[int]] = {}
    for kind in zone.glob("trip_point_*_type"):
        millidegrees = int(kind.with_name(kind.name.replace("_type", "_temp")).read_bytes())
        trips.setdefault(kind.read_text().strip(), []).append(millidegrees)
    return max(trips.get("passive") or trips.get("critical") or []) / 1000
