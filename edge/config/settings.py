"""The options of `run`, from the command line, the environment, a TOML file and systemd's credentials."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)

from drone_edge.broker import Broker, Tls
from drone_edge.config.detection import AlertOptions, DetectorOptions, Lines, MinScore, Text, UserPath
from drone_edge.config.errors import explain
from drone_edge.config.node_name import default_node_name
from drone_edge.contract import Name, NodeName
from drone_edge.core.errors import InputError
from drone_edge.core.options import DEFAULT_BROKER, VIEW_CLIPS_MB, Remote, Sensitivity
from drone_edge.core.pose import Pose
from drone_edge.core.zones import Zoning
from drone_edge.files import read_text, read_toml

MAX_CAMERAS = 16
CAMERA_OPTIONS = ("model", "min_score", "sensitivity")  # a camera's own value replaces the node's


def _listener(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ValueError("it is a port on loopback, such as 9464, or an address and a port, such as 0.0.0.0:9464")
    return f"{host or '127.0.0.1'}:{port}"


class TypedPose(Pose):
    """A pose in the config. An unknown key there is a typing error, though a pose in a message may gain fields."""

    model_config = ConfigDict(extra="forbid", from_attributes=True)


class CameraSettings(Zoning):
    """One camera's table in the config."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    source: Text = Field(default="", repr=False)
    password: SecretStr | None = None
    password_file: UserPath | None = None
    pose: TypedPose | None = None
    fixed: bool = True
    model: UserPath | None = None
    min_score: MinScore | None = None
    sensitivity: Sensitivity | None = None


class Settings(AlertOptions, DetectorOptions, NodeName):
    """Every setting of a node. Each field is also a key of the config file and a `DRONE_EDGE_*` variable."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    version: Literal[1] = 1  # of the file's format
    camera: Lines = Field(default=[], repr=False)
    cameras: Annotated[
        dict[Name, CameraSettings], BeforeValidator(lambda text: json.loads(text) if isinstance(text, str) else text)
    ] = Field(default={})
    camera_password: SecretStr | None = None
    camera_password_file: UserPath | None = None
    model: UserPath | None = None
    broker: Text = Field(default=DEFAULT_BROKER, repr=False)
    broker_ca: UserPath | None = None
    broker_cert: UserPath | None = None
    broker_key: UserPath | None = None
    broker_password: SecretStr | None = None
    broker_password_file: UserPath | None = None
    broker_client_id: Annotated[Text, Field(max_length=128, pattern=r"^\PC*$")] = ""
    zero_copy: bool = False
    require_subscriber: bool = True
    require_centre: bool = True
    outbox_mb: int = Field(default=64, ge=1, le=4096)
    clips_mb: int = Field(default=0, ge=0)
    remote: Remote = Remote.OFF
    metrics: Annotated[Text, AfterValidator(_listener)] | None = None

    @model_validator(mode="after")
    def _limit_cameras(self) -> "Settings":
        if len(self.camera) > MAX_CAMERAS or len(self.named_cameras) > MAX_CAMERAS:
            raise ValueError(f"cameras: there are more than the limit of {MAX_CAMERAS}")
        return self

    @model_validator(mode="after")
    def _record_for_viewing(self) -> "Settings":
        if self.remote != Remote.OFF and "clips_mb" not in self.model_fields_set:
            self.clips_mb = VIEW_CLIPS_MB
        return self

    @property
    def named_cameras(self) -> dict[str, CameraSettings]:
        """The `camera` list, as cam0, cam1 and so on, joined with the tables of those and other names."""
        named = dict(self.cameras)
        for number, source in enumerate(self.camera):
            named[f"cam{number}"] = named.get(f"cam{number}", CameraSettings()).model_copy(update={"source": source})
        return named

    @property
    def model_paths(self) -> list[Path | None]:
        """Each model that a camera uses, once. None is the starter model."""
        return list(dict.fromkeys(camera.model or self.model for camera in self.named_cameras.values())) or [self.model]

    def camera_named(self, name: str) -> CameraSettings:
        """Return the camera of this name, or raise `InputError`."""
        if name not in (cameras := self.named_cameras):
            raise InputError(f"the config has no camera {name}; it has {', '.join(cameras) or 'none'}")
        return cameras[name]

    def for_camera(self, camera: CameraSettings) -> "Settings":
        """Return the settings with a camera's own model and thresholds."""
        return self.model_copy(update={key: own for key, own in camera if key in CAMERA_OPTIONS and own is not None})

    def recording_camera(self, name: str | None) -> CameraSettings:
        """Return the camera whose table applies to a recording: the named one, or the only one."""
        if name is not None:
            return self.camera_named(name)
        cameras = self.named_cameras
        if len(cameras) > 1 and any(camera.zones or camera.masks for camera in cameras.values()):
            raise InputError(f"say whose zones and masks apply, with --as-camera and one of {', '.join(cameras)}")
        return next(iter(cameras.values())) if len(cameras) == 1 else CameraSettings()

    def pipeline_options(self, zoning: Zoning | None = None) -> dict[str, Any]:
        """Return the keyword arguments of `Pipeline`."""
        options = self.model_dump(include={*DetectorOptions.model_fields, *AlertOptions.model_fields})
        return options | ({"zones": zoning.zones, "masks": zoning.masks} if zoning else {})

    def secured_broker(self) -> Broker:
        """Return the broker with its password and certificates, which are read and checked."""
        tls = Tls(*(getattr(self, name) or _credential(name) for name in ("broker_ca", "broker_cert", "broker_key")))
        password = _secret(self.broker_password, self.broker_password_file, "broker_password")
        return Broker.parse(self.broker, password, tls, self.broker_client_id)

    def password_of_camera(self, name: str) -> str | None:
        """Return a camera's own password, or else the one that the cameras share."""
        camera = self.named_cameras[name]
        own = _secret(camera.password, camera.password_file, f"camera_password_{name}")
        return own or _secret(self.camera_password, self.camera_password_file, "camera_password")


def load_settings(options: Mapping[str, Any], config: Path | None) -> Settings:
    """Merge and check the settings. An option that is not None beats its variable, which beats the file."""
    variables = {name: text for name in Settings.model_fields if (text := os.environ.get(f"DRONE_EDGE_{name.upper()}"))}
    variables.pop("version", None)
    given = {name: value for name, value in options.items() if value is not None}
    merged: dict[str, Any] = {}
    for layer in (read_toml(config) if config else {}, variables, given):
        for name in layer:  # a password and its file are one setting
            merged.pop(name.removesuffix("_file") if name.endswith("_file") else f"{name}_file", None)
        merged |= layer
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        raise InputError(explain(error, Settings, config, overridden={*variables, *given})) from None
    if "node" not in settings.model_fields_set:
        settings.node = default_node_name(settings.state_dir)
    return settings


def _credential(name: str) -> Path | None:
    """Return the file that the unit's `LoadCredential=` or `LoadCredentialEncrypted=` of this name provides."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def _secret(value: SecretStr | None, file: Path | None, credential: str) -> str | None:
    if value:
        return value.get_secret_value()
    path = file or _credential(credential)
    return read_text(path).rstrip("\n") if path else None
