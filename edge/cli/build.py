from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import GivenSettings, takes_settings
from drone_edge.core.options import ReducedPrecision


@takes_settings("scan", "state_dir", config_option=None)
def build(
    given: GivenSettings,
    model: Annotated[Path | None, Argument(help="A model file. [default: the starter model]")] = None,
    precision: Annotated[ReducedPrecision | None, Option(help="[default: int8 for an INT8 model, else fp16]")] = None,
    size: Annotated[str, Option(metavar="WxH", help="The camera's frame size.")] = "1920x1080",
) -> None:
    """Build and check a TensorRT engine ahead of the first run."""
    from drone_edge.inference.scan import plan_scan
    from drone_edge.inference.tensorrt.loader import EngineSlot
    from drone_edge.model.file import load_model

    frame_size = shared.parse_size(size)
    settings = given.load(model=model)
    loaded = load_model(settings.model)
    plan = plan_scan(settings.scan, frame_size, loaded.spec)
    slot = EngineSlot(loaded, plan.size, settings.state_dir, precision.value if precision else None)
    built = slot.provide(improve=True)
    shared.show(f"{built.variant}: {slot.path}")
