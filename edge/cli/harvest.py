from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import DETECTION, ExplicitConfigOption, GivenSettings, takes_settings
from drone_edge.core.options import DatasetFormat


@takes_settings(*DETECTION, config_option=ExplicitConfigOption)
def harvest(
    given: GivenSettings,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new folder for the set.")],
    footage: Annotated[list[Path] | None, Argument(metavar="[VIDEO_OR_FOLDER]...", help="Site video.")] = None,
    background: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Footage that holds no drone. May be repeated.")
    ] = None,
    set_format: Annotated[DatasetFormat, Option("--format", help="How the labels are written.")] = DatasetFormat.COCO,
    previous: Annotated[Path | None, Option(metavar="DIR", help="The round before, to compare with.")] = None,
    confident: Annotated[float, Option(metavar="SCORE", help="The score that a label needs, 0 to 1.")] = 0.5,
    max_frames: Annotated[
        int, Option(min=1, metavar="N", help="The most frames from site video, and from --background.")
    ] = 1000,
) -> None:
    """Make a model-labelled training set from site video."""
    from drone_edge.calibration.harvest.round import HarvestRequest, harvest_round

    request = HarvestRequest(footage or (), background or (), output, set_format, previous, confident, max_frames)
    with shared.unwinding_on_sigterm():
        summary = harvest_round(request, given.load())
    for line in summary.lines():
        shared.show(line)
