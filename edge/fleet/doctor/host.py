"""Check what the service needs from the operating system."""

import grp
import os
import pwd
import shutil
import time
from pathlib import Path

from drone_edge.clock import EARLIEST_UNIX_S, is_clock_synced
from drone_edge.contract import utc
from drone_edge.core.errors import DroneEdgeError
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.installed import UNIT
from drone_edge.service.systemd import DEAD_CAMERAS

FAIL_FREE_MB = 200
WARN_FREE_MB = 2000
_FIX_READ_JOURNAL = f"read `journalctl -u {UNIT}`"

_ELEMENTS = {
    "gstreamer1.0-plugins-base": "appsink decodebin videoconvert",
    "gstreamer1.0-plugins-good": "v4l2src rtspsrc souphttpsrc multipartdemux rtph264depay jpegdec videoflip",
    "gstreamer1.0-plugins-bad": "h264parse h265parse jpegparse",
    "gstreamer1.0-libav": "avdec_h264",
}
_NVIDIA_ELEMENTS = {"nvidia-l4t-gstreamer": "nvarguscamerasrc nvv4l2decoder nvvidconv"}


def check_gstreamer(is_jetson: bool) -> Finding:
    """Check that GStreamer has the elements for every kind of camera."""
    try:
        from drone_edge.camera.gst import Gst, has_element
    except DroneEdgeError as error:
        return Finding("gstreamer", "fail", str(error), "sudo apt-get install python3-gi gir1.2-gst-plugins-base-1.0")
    wanted = _ELEMENTS | (_NVIDIA_ELEMENTS if is_jetson else {})
    missing = {name: package for package, names in wanted.items() for name in names.split() if not has_element(name)}
    if not missing:
        return Finding("gstreamer", "ok", Gst.version_string())
    packages = " ".join(sorted(set(missing.values())))
    # GStreamer remembers a plugin that once failed to load.
    fix = f"sudo apt-get install {packages}, and delete {Path.home()}/.cache/gstreamer-1.0"
    return Finding("gstreamer", "fail", f"it has no {', '.join(missing)}", fix)


def check_groups(is_jetson: bool) -> Finding:
    """Check that the user is in the groups for cameras and the GPU. Without them, CUDA fails with error 999 or 801."""
    user = pwd.getpwuid(os.getuid()).pw_name
    wanted = ["video", "render"] if is_jetson else ["video"]
    if user == "root":
        return Finding("groups", "ok", "root needs none")
    groups = {group.gr_name for group in grp.getgrall() if group.gr_gid in os.getgroups()}
    if missing := ",".join(name for name in wanted if name not in groups):
        fix = f"sudo usermod -aG {missing} {user}, then restart the service or log in again"
        return Finding("groups", "fail" if is_jetson else "warn", f"{user} is not in {missing}", fix)
    return Finding("groups", "ok", f"{user} is in {' and '.join(wanted)}")


def check_clock() -> Finding:
    """Check that the date is plausible, and that the clock is synchronised."""
    now_s = time.time()
    date = f"{utc(now_s):%Y-%m-%d %H:%M:%S} UTC"
    fix = "give it a time server: `time_server` in the playbook's inventory"
    if now_s < EARLIEST_UNIX_S:
        return Finding("clock", "fail", f"{date} is long past, so TLS fails", fix)
    if not is_clock_synced(now_s):
        return Finding("clock", "warn", f"{date}, not synchronised, so bearings cannot be crossed", fix)
    return Finding("clock", "ok", f"{date}, synchronised")


def check_disk(state_dir: Path) -> Finding:
    """Check that the state folder, or else its nearest existing parent, is writable and has free space."""
    folder = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        fix = "give the service's user a folder there, or set state_dir"
        return Finding("disk", "fail", f"cannot write in {folder}", fix)
    free_mb = shutil.disk_usage(folder).free // 1_000_000
    detail = f"{free_mb / 1000:.1f} GB free for {state_dir}"
    if free_mb >= WARN_FREE_MB:
        return Finding("disk", "ok", detail)
    fix = "free some space, for the outbox and engines"
    return Finding("disk", "fail" if free_mb < FAIL_FREE_MB else "warn", detail, fix)


def is_running(state: dict[str, str]) -> bool:
    """Return whether the service runs, given the result of `service_state`."""
    return state.get("ActiveState") in ("active", "reloading")


def check_service(state: dict[str, str]) -> Finding:
    """Check that the service runs and is healthy, given the result of `service_state`."""
    if not state:
        return Finding("service", "skip", "systemd does not run this copy")
    if not is_running(state):
        detail = f"{state['ActiveState']}, after {state['NRestarts']} restarts"
        return Finding("service", "fail", detail, f"{_FIX_READ_JOURNAL}, then sudo systemctl restart {UNIT}")
    status = state["StatusText"]
    if status.startswith("ok"):
        return Finding("service", "ok", status)
    has_dead_camera = DEAD_CAMERAS in status
    if "preparing the model" in status and not has_dead_camera:
        return Finding("service", "warn", status, "wait: an engine takes minutes to build")
    fix = f"remove the cause, or {_FIX_READ_JOURNAL}"
    return Finding("service", "fail" if status.startswith("blind") or has_dead_camera else "warn", status, fix)
