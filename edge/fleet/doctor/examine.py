"""Run every check, in the order in which one fault explains the next."""

from collections.abc import Callable, Iterator
from pathlib import Path

from drone_edge.config.settings import Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.files import default_state_dir
from drone_edge.fleet.doctor import board, host, node
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.doctor.gpu import check_gpu
from drone_edge.fleet.doctor.support import scrub
from drone_edge.fleet.installed import service_state
from drone_edge.inference.tensorrt.loader import is_jetson
from drone_edge.model.file import load_model
from drone_edge.verification.policy import Policy

_ROOT = Path("/")


def examine(read_settings: Callable[[], Settings]) -> Iterator[Finding]:
    yield from _guarded("board", lambda: board.check_board(_ROOT))
    yield from _guarded("jetpack", lambda: board.check_jetpack(_ROOT))
    yield from _guarded("power mode", lambda: board.check_power(_ROOT))
    yield from _guarded("temperature", lambda: board.check_temperature(_ROOT))
    yield from _guarded("groups", lambda: host.check_groups(is_jetson()))
    yield from _guarded("gstreamer", lambda: host.check_gstreamer(is_jetson()))
    yield from _guarded("clock", host.check_clock)
    try:
        settings = read_settings()
    except DroneEdgeError as error:
        is_denied = "Permission denied" in str(error)
        yield Finding("config", "fail", str(error), "use sudo" if is_denied else "correct it, and run this again")
        yield from _guarded("tensorrt", lambda: check_gpu(is_jetson(), None, default_state_dir()))
    else:
        yield Finding("config", "ok", "valid")
        yield from _examine_node(settings)
    yield from _guarded("service", lambda: host.check_service(service_state()))


def _examine_node(settings: Settings) -> Iterator[Finding]:
    yield node.check_name(settings)
    yield from _guarded("disk", lambda: host.check_disk(settings.state_dir))
    try:
        model = load_model(settings.model)
        Policy.for_model(model.spec, settings.alert_on).require_drone_class()
        yield Finding("model", "ok", f"{model.digest}, which knows {', '.join(model.spec.labels[:8])}")
    except DroneEdgeError as error:
        model = None
        yield Finding("model", "fail", str(error), "name a model that this user can read, and that has a drone class")
    yield from _guarded("camera", lambda: node.check_cameras(settings, are_held=host.is_running(service_state())))
    yield from _guarded("broker", lambda: node.check_publishing(settings))
    yield from _guarded("tensorrt", lambda: check_gpu(is_jetson(), model, settings.state_dir))


def _guarded(name: str, check: Callable[[], Finding | Iterator[Finding]]) -> Iterator[Finding]:
    """A sick box can break a check in any way, and that must not hide the other findings."""
    try:
        found = check()
        yield from [found] if isinstance(found, Finding) else found
    except Exception as error:
        detail = scrub(f"the check broke with {type(error).__name__}: {error}", set())
        yield Finding(name, "fail", detail, "report it with the archive from `drone-edge doctor --support`")
