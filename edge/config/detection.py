"""The options of detection, which the config, the command line and the Python API all share."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StringConstraints, ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.core.options import Device, Scan, Sensitivity, Switch
from drone_edge.files import default_state_dir, user_path

Text = Annotated[str, StringConstraints(strip_whitespace=True)]
UserPath = Annotated[Path, AfterValidator(user_path)]
Lines = Annotated[
    list[Text], BeforeValidator(lambda value: value.strip().splitlines() if isinstance(value, str) else value)
]
MinScore = Annotated[float, Field(ge=0, le=1)]
Options = TypeVar("Options", bound=BaseModel)


class DetectorOptions(BaseModel):
    """How a model is run on frames."""

    scan: Scan = Scan.AUTO
    sweep: float | None = Field(default=None, gt=0, le=60)
    min_score: MinScore | None = None
    device: Device = Device.AUTO
    state_dir: UserPath = Field(default_factory=default_state_dir)


class AlertOptions(BaseModel):
    """Which tracks raise alerts."""

    alert_on: Lines = Field(default=[])
    sensitivity: Sensitivity = Sensitivity.MEDIUM
    verifier: Switch = Switch.ON


def parse_options(kind: type[Options], **given: Any) -> Options:
    """Check and convert keyword arguments. None stands for the default."""
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"bad option {describe(error)}") from None
