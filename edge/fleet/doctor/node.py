"""Check what the config names: the node, its cameras and its broker."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from drone_edge.config.settings import Settings
from drone_edge.contract import ROOT, Tracks, utc
from drone_edge.core.errors import DroneEdgeError
from drone_edge.delivery.outbox_file import stored_centre
from drone_edge.delivery.probe import Probe
from drone_edge.fleet.doctor.finding import Finding

if TYPE_CHECKING:
    from drone_edge.camera.source import Source

_DEFAULT_HOST_NAMES = ("localhost", "localhost.localdomain", "ubuntu", "tegra-ubuntu", "nvidia-desktop", "jetson")
_CAMERA_FIXES = {
    "v4l2": "check its cable, and that no other program holds it; /dev/v4l/by-id lists the cameras",
    "csi": "check its ribbon and its overlay in jetson-io.py, then sudo systemctl restart nvargus-daemon",
    "rtsp": "check its address, path, user and password, and that this box can reach it",
    "http": "check its address, path, user and password, and that it sends Motion JPEG there",
    "gst": "try the pipeline with gst-launch-1.0",
    "file": "name a video file that this user can read",
}


def check_name(settings: Settings) -> Finding:
    """Check that the node's name is not a default host name, which other boxes may have too."""
    if settings.node in _DEFAULT_HOST_NAMES:
        return Finding("name", "warn", f"{settings.topic}, as other boxes may be", "set node in the config")
    return Finding("name", "ok", settings.topic)


def check_cameras(settings: Settings, *, service_is_running: bool) -> Iterator[Finding]:
    """Check that each camera gives a frame.

    A local camera allows only one reader, so it is skipped while the service runs.
    """
    try:
        from drone_edge.service.sources import camera_sources

        sources = camera_sources(settings)
    except DroneEdgeError as error:
        yield Finding("camera", "fail", str(error), "name the camera's source in the config")
        return
    for name, source in sources.items():
        try:
            notes = [_describe_modes(source)] if source.kind == "v4l2" else []
            is_in_use = service_is_running and not (source.is_on_network or source.kind == "file")
            notes.append(
                "not read while the service runs; see `service`" if is_in_use else _describe_first_frame(source)
            )
            yield Finding("camera", "skip" if is_in_use else "ok", f"{name} ({source}): {'; '.join(notes)}")
        except DroneEdgeError as error:
            problem = str(error).removeprefix(f"cannot read {source}: ")
            detail = f"{name} ({source}): {source.redact(problem)}"
            yield Finding("camera", "fail", detail, _CAMERA_FIXES[source.kind])


def _describe_modes(source: "Source") -> str:
    from drone_edge.camera import v4l2

    source.launches()  # refuses a camera that is absent, or has no mode that can be decoded
    modes = sorted(v4l2.modes_of(source.address), key=lambda mode: (mode.width, mode.height, mode.fps))
    fastest = {f"{mode.width}x{mode.height}": float(mode.fps) for mode in modes}
    offered = ", ".join(f"{size} at {fps:.3g} fps" for size, fps in fastest.items())
    return f"offers {offered or 'raw pixels for Argus'}"


def _describe_first_frame(source: "Source") -> str:
    from drone_edge.camera.still import capture_still

    image = capture_still(source)
    return f"gave a {image.width}x{image.height} {image.format} frame"


def check_broker(settings: Settings) -> Iterator[Finding]:
    """Check that the broker accepts this node's messages, and that receipts can reach the node.

    It publishes an empty list of tracks, which raises no alarm and replaces no retained message.
    """
    try:
        probe = Probe(settings)
    except DroneEdgeError as error:
        fix = "correct the broker's keys in the config, or the files that they name"
        yield Finding("broker", "fail", str(error), fix)
        return
    no_tracks = Tracks(camera="doctor", time=utc(time.time()), frame_size=(1, 1), tracks=[])
    try:
        with closing(probe):
            probe.connect()
            answer = probe.publish("tracks", no_tracks.model_dump_json().encode())
    except DroneEdgeError as error:
        fix = "check that the broker runs at that address, this box's clock, and its certificate or password"
        yield Finding("broker", "fail", str(error), fix)
        return
    broker = probe.session.broker
    if not answer or answer.reason.is_failure:
        fix = f"let this node write {settings.topic}/#: its name must be its certificate's, and its site the ACL's"
        reason = answer.reason if answer else "Packet too large"
        yield Finding("broker", "fail", f"{broker} refuses this node's messages ({reason})", fix)
    elif fault := probe.subscription.topic_fault:
        yield Finding("broker", "fail", fault, "set site and node in the config")
    else:
        if probe.session.capabilities.max_qos:  # at QoS 0, a broker does not say whether it accepts a message
            yield Finding("broker", "ok", f"{broker} accepts messages under {settings.topic}")
        for limit in probe.session.capabilities.limits():
            yield Finding("broker", "warn", f"{broker} {limit}", "turn that on at the broker, if it can be")
        yield _check_receipts(settings, can_read=probe.subscription.has_echo)


def _check_receipts(settings: Settings, *, can_read: bool) -> Finding:
    if not can_read:
        fix = (
            f"add `pattern read {ROOT}/{settings.site}/%u/requests` to the broker's ACL,"
            f" and `topic write {ROOT}/+/+/requests` under its `user centre`; then reload the broker"
        )
        return Finding("receipts", "warn", "this node cannot read receipts, so it cannot resend a lost alert", fix)
    if not settings.require_centre:
        return Finding("receipts", "skip", "require_centre is off")
    if centre := stored_centre(settings.state_dir):
        return Finding("receipts", "ok", f"this node can read receipts, and has had them from {centre.name}")
    fix = "run the console or `watch --session`; a bridge between brokers must carry `requests` in and `replies/+` out"
    return Finding("receipts", "warn", "no centre has confirmed this node's alerts yet", fix)
