import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, confirm

from drone_edge.cli import shared
from drone_edge.core.errors import InputError
from drone_edge.core.options import Arch, TemporalFusion

log = logging.getLogger(__name__)

_PER_LEVEL_HELP = "One list for every level, or a list for each with ; between."


def export(
    context: Context,
    source: Annotated[Path, Argument(help="A checkpoint, or an ONNX file.")],
    output: shared.OutputOption,
    arch: Annotated[Arch | None, Option(help="[default: recognised from the file]")] = None,
    labels: Annotated[str | None, Option(help="Class names, in order: a,b,c or a file of them.")] = None,
    check: Annotated[
        Path | None, Option(metavar="PATH", help="A picture, folder or video with objects, to try the model on.")
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Let `yolo export` run the code in an Ultralytics .pt file.")
    ] = False,
    config: Annotated[Path | None, Option(help="A Detectron2 checkpoint's config.yaml.")] = None,
    describe: Annotated[Path | None, Option(help="A TOML description of an ONNX file's tensors.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="The box that training scaled frames to fit.")] = None,
    anchor_sizes: Annotated[str | None, Option(metavar="16,24,32", help=_PER_LEVEL_HELP)] = None,
    aspect_ratios: Annotated[
        str | None, Option(metavar="0.5,1,2", help=f"Height over width. {_PER_LEVEL_HELP}")
    ] = None,
    temporal: Annotated[TemporalFusion | None, Option(help="Needed only for mean-res3, which has no weights.")] = None,
    norm_eps: Annotated[
        float | None, Option(min=0, help="0 if tuned from torchvision's COCO_V1. [default: 1e-5]")
    ] = None,
    lag: Annotated[int | None, Option(min=1, help="How many frames back a temporal model looks. [default: 1]")] = None,
    min_score: Annotated[float | None, Option(help="[default: the source's]")] = None,
    top_k: Annotated[int | None, Option(help="Candidates that reach NMS. [default: the source's]")] = None,
    iou: Annotated[float | None, Option(help="The overlap at which NMS suppresses. [default: the source's]")] = None,
    max_detections: Annotated[int | None, Option(help="[default: the source's]")] = None,
    verifier_from: Annotated[
        Path | None, Option(metavar="MODEL", help="Bring the verifier of this model file. [default: use the package's]")
    ] = None,
) -> None:
    """Turn a checkpoint or an ONNX file into a model file."""
    from drone_edge.export.convert import export_model
    from drone_edge.export.labels import parse_labels
    from drone_edge.export.request import ExportRequest
    from drone_edge.files import replacing
    from drone_edge.model.file import load_model
    from drone_edge.verification.file import load_verifier
    from drone_edge.verification.policy import Policy

    shared.check_output(output, source)
    request = ExportRequest(
        source,
        arch,
        parse_labels(labels) if labels else None,
        config,
        describe,
        shared.parse_size(size) if size else None,
        _parse_per_level(anchor_sizes, "--anchor-sizes"),
        _parse_per_level(aspect_ratios, "--aspect-ratios"),
        temporal,
        check=check,
        may_run_code=lambda: trust or _ask_to_trust(source),
        **{name: context.params[name] for name in ("norm_eps", "lag", "min_score", "top_k", "iou", "max_detections")},
    )
    verifier = verifier_from and load_verifier(load_model(verifier_from))
    exported = export_model(request)
    model = verifier.embedded_in(exported.model) if verifier else exported.model
    model.save(output)
    with replacing(picture := output.with_suffix(".check.jpg")) as partial:
        exported.picture.save(partial, quality=90)
    log.info("%s shows what it found", picture)
    if problem := Policy.for_model(model.spec).problem:
        log.warning("%s", problem)
    shared.show(f"{output}: {', '.join(model.spec.labels)}")


def _ask_to_trust(source: Path) -> bool:
    return sys.stdin.isatty() and confirm(f"`yolo export` will run the code in {source}. Do you trust it?", err=True)


def _parse_per_level(text: str | None, option: str) -> list[list[float]] | None:
    if text is None:
        return None
    try:
        table = [[float(number) for number in row.split(",")] for row in text.strip("; ").split(";")]
        if all(0 < number < 1e5 for row in table for number in row):
            return table
    except ValueError:
        pass
    raise InputError(f"{option} takes positive numbers with commas between, not {text}")
