"""Run every check, in an order that shows a cause before its effects."""

from collections.abc import Callable, Iterator
from pathlib import Path

from drone_edge.config.settings import CameraSettings, Settings
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.options import Device
from drone_edge.files import default_state_dir
from drone_edge.fleet.doctor import board, host, node
from drone_edge.fleet.doctor.finding import Finding
from drone_edge.fleet.doctor.gpu import check_gpu
from drone_edge.fleet.doctor.support import redact
from drone_edge.fleet.installed import service_state
from drone_edge.inference.tensorrt.system import is_jetson
from drone_edge.model.file import load_model
from drone_edge.verification.policy import Policy

_ROOT = Path("/")


def run_checks(read_settings: Callable[[], Settings]) -> Iterator[Finding]:
    """Yield the findings of every check. If the settings cannot be read, the checks that need them are left out."""
    yield from _run_board_checks()
    yield from _run_check("clock", host.check_clock)
    try:
        settings = read_settings()
    except DroneEdgeError as error:
        is_denied = "Permission denied" in str(error)
        yield Finding("config", "fail", str(error), "use sudo" if is_denied else "correct it, and run this again")
        yield from _run_check("tensorrt", lambda: check_gpu(is_jetson(), [], default_state_dir()))
    else:
        yield Finding("config", "ok", "valid")
        yield from _run_node_checks(settings)
    yield from _run_check("service", lambda: host.check_service(service_state()))


def run_machine_checks(settings: Settings) -> Iterator[Finding]:
    """Yield the findings about the board and the kernels. They need no camera, broker or engine."""
    yield from _run_board_checks()
    yield from _run_check("tensorrt", lambda: check_gpu(is_jetson(), [], settings.state_dir))


def _run_board_checks() -> Iterator[Finding]:
    yield from _run_check("board", lambda: board.check_board(_ROOT))
    yield from _run_check("jetpack", lambda: board.check_jetpack(_ROOT))
    yield from _run_check("power mode", lambda: board.check_power(_ROOT))
    yield from _run_check("temperature", lambda: board.check_temperature(_ROOT))
    yield from _run_check("groups", lambda: host.check_groups(is_jetson()))
    yield from _run_check("gstreamer", lambda: host.check_gstreamer(is_jetson()))


def _run_node_checks(settings: Settings) -> Iterator[Finding]:
    yield node.check_name(settings)
    yield from _run_check("disk", lambda: host.check_disk(settings.state_dir))
    models = {}
    for own in map(settings.for_camera, settings.named_cameras.values() or [CameraSettings()]):
        try:
            model = load_model(own.model)
            Policy.for_model(model.spec, own).require_drone_class()
        except DroneEdgeError as error:
            fix = "name a model that this user can read, and that has a drone class"
            yield Finding("model", "fail", str(error), fix)
        else:
            models[model.digest] = model
    for model in models.values():
        yield Finding("model", "ok", f"{model.digest}, which knows {', '.join(model.spec.labels[:8])}")
    yield from _run_check(
        "camera", lambda: node.check_cameras(settings, service_is_running=host.is_running(service_state()))
    )
    yield from _run_check("broker", lambda: node.check_broker(settings))
    needs_gpu = settings.device == Device.GPU
    yield from _run_check(
        "tensorrt", lambda: check_gpu(is_jetson(), list(models.values()), settings.state_dir, is_required=needs_gpu)
    )


def _run_check(name: str, check: Callable[[], Finding | Iterator[Finding]]) -> Iterator[Finding]:
    """Run one check, and turn any exception into a finding, so that the other checks still run."""
    try:
        found = check()
        yield from [found] if isinstance(found, Finding) else found
    except Exception as error:
        detail = redact(f"the check broke with {type(error).__name__}: {error}", set())
        yield Finding(name, "fail", detail, "report it with the archive from `drone-edge doctor --support`")
