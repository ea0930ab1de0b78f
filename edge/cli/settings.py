"""The command-line options that stand for settings, and the decorator that gives them to a command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from drone_edge.cli.shared import ModelOption
from drone_edge.core.options import DEFAULT_BROKER, VIEW_CLIPS_MB, Device, Remote, Scan, Sensitivity, Switch

if TYPE_CHECKING:
    from drone_edge.config.settings import Settings

Command = Callable[..., None]


def _option(kind: Any, help_text: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, Option(help=help_text, metavar=metavar)]


_OPTIONS = {
    "camera": _option(
        list[str], "/dev/videoN, csi://N, rtsp://..., http://..., gst:PIPELINE or a video file. May be repeated.", "SRC"
    ),
    "camera_password_file": _option(Path, "Holds the password of the user in each camera's address."),
    "model": ModelOption,
    "site": _option(str, "The site's name in topics. [default: default]"),
    "node": _option(str, "This box's name in topics. [default: the host's name]"),
    "state_dir": _option(Path, "Holds the outbox and the engines. [default: ~/.local/state/drone-edge]"),
    "scan": _option(Scan, "Which pixels the model sees. [default: auto]"),
    "sweep": _option(float, "Focus sees every pixel this often. [default: 1, or 2 at 4K]", "SECONDS"),
    "min_score": _option(float, "Ignore detections scoring less, 0 to 1. [default: the model's]"),
    "alert_on": _option(
        list[str], "A class that alerts, or unidentified. May be repeated. [default: drone, uav, ...]", "CLASS"
    ),
    "sensitivity": _option(Sensitivity, "Higher finds more drones, and alerts falsely more often. [default: medium]"),
    "verifier": _option(Switch, "Off leaves every decision to the detector. [default: on]"),
    "device": _option(Device, "Where the model runs. [default: auto]"),
    "zero_copy": _option(
        bool, "On a Jetson, read frames where the decoder left them, if a check of that passes. [default: off]"
    ),
    "require_subscriber": _option(bool, "Keep an alert until the broker has a subscriber for it. [default: on]"),
    "require_centre": _option(bool, "Once a centre has confirmed alerts, expect it to go on. [default: on]"),
    "outbox_mb": _option(int, "The most that the stored alerts and snapshots may take. [default: 64]"),
    "clips_mb": _option(
        int, f"Keep video of each alert, in this much of the disk. [default: 0, or {VIEW_CLIPS_MB} with --remote]"
    ),
    "remote": _option(
        Remote, "View gives the console video and stills. Setup also takes its masks, zones and poses. [default: off]"
    ),
    "metrics": _option(str, "Serve Prometheus metrics, on loopback unless HOST is given.", "[HOST:]PORT"),
    "broker": _option(str, f"The MQTT broker. [default: {DEFAULT_BROKER}]", "URL"),
    "broker_ca": _option(Path, "The authority that signed the broker's certificate. [default: the system's]"),
    "broker_cert": _option(Path, "A client certificate for the broker."),
    "broker_key": _option(Path, "That certificate's key."),
    "broker_password_file": _option(Path, "Holds the password of the user in --broker."),
    "broker_client_id": _option(str, "The MQTT client id, if the broker's rules name one. [default: a random one]"),
}
ALL = tuple(_OPTIONS)
BROKER = ("broker", "broker_ca", "broker_cert", "broker_key", "broker_password_file", "broker_client_id")
DETECTION = ("model", "scan", "sweep", "min_score", "alert_on", "sensitivity", "verifier", "device", "state_dir")

ConfigOption = Annotated[
    Path | None, Option(envvar="DRONE_EDGE_CONFIG", metavar="FILE", help="A TOML file of settings.")
]
# A recording may come from any camera, so the box's own masks apply only when they are asked for.
ExplicitConfigOption = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings, as for `run`.")]


@dataclass(frozen=True)
class GivenSettings:
    """The settings that a command line gave, and its config file."""

    options: dict[str, Any] = field(repr=False)
    config: Path | None

    def load(self, **more: Any) -> "Settings":
        """Return the settings: these options over the environment and the file, which are both read again."""
        from drone_edge.config.settings import load_settings

        return load_settings(self.options | more, self.config)

    def load_for_recording(self, as_camera: str | None) -> tuple["Settings", dict[str, Any]]:
        """Return the settings and the pipeline's options of a recording. An option beats the camera's table."""
        settings = self.load()
        given = {name: None for name, value in self.options.items() if value is not None}
        camera = settings.recording_camera(as_camera).model_copy(update=given)
        settings = settings.for_camera(camera)
        return settings, settings.pipeline_options(camera)


def takes_settings(*names: str, config_option: Any = ConfigOption) -> Callable[[Command], Command]:
    """Give a command the named options, and `--config` unless `config_option` is None.

    The command receives them in its first parameter, as `GivenSettings`.
    """
    annotations = {name: _OPTIONS[name] for name in names} | ({"config": config_option} if config_option else {})
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**arguments: Any) -> None:
            options = {name: arguments.pop(name) for name in names}
            config = arguments.pop("config", None)
            command(GivenSettings({name: value for name, value in options.items() if value != []}, config), **arguments)

        _, *own = inspect.signature(command).parameters.values()
        with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_options

    return decorate
