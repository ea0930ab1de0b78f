"""The `finetune` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from drone_edge.cli import shared


def finetune(
    output: shared.OutputOption,
    background: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Footage that holds no drone. May be repeated.")
    ] = None,
    flights: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Video that is labelled, or in which only drones fly. May be repeated."),
    ] = None,
    check: Annotated[
        Path | None, Option(metavar="LABELS", help="Labelled video that is not trained on, and must lose no drone.")
    ] = None,
    minutes: Annotated[float, Option(min=0.01, max=1440, help="How long to train.")] = 10,
) -> None:
    """Fine-tune the starter model and its verifier on a site's false alarms and flights."""
    from drone_edge.starter.finetune import request, tuning

    shared.check_output(output, *background or (), *flights or (), *[check] if check else ())
    result = tuning.finetune(request.FinetuneRequest(flights or (), background or (), check, minutes))
    result.model.save(output)
    for line in result.lines():
        shared.show(line)
