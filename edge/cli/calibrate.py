from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import GivenSettings, takes_settings
from drone_edge.core.errors import InputError
from drone_edge.core.options import CalibrationMethod, ReducedPrecision


@takes_settings("scan", "alert_on", config_option=None)
def calibrate(
    given: GivenSettings,
    model: Annotated[Path, Argument(help="An FP32 model file, a YOLO's ONNX file, or the word starter.")],
    output: shared.OutputOption,
    data: Annotated[list[Path] | None, Option(help="Images, videos or a labelled set. May be repeated.")] = None,
    check: Annotated[
        Path | None, Option(metavar="LABELS", help="Judge by these labels, not FP32's detections.")
    ] = None,
    precision: ReducedPrecision = ReducedPrecision.INT8,
    method: Annotated[
        CalibrationMethod | None, Option(help="How activations' ranges are set. [default: the best that passes]")
    ] = None,
    camera: Annotated[str | None, Option(metavar="SRC", help="Also gather varied frames from this camera.")] = None,
    camera_seconds: Annotated[float, Option(min=1, max=86400, help="How long to watch it.")] = 60,
    frames: Annotated[int, Option(min=40, max=100_000, help="The most frames that set the ranges.")] = 500,
    check_frames: Annotated[int, Option(min=50, max=100_000, help="The most frames that check the result.")] = 2000,
    augment: Annotated[bool, Option("--augment", help="Make up to half of the frames augmented ones.")] = False,
) -> None:
    """Make an INT8 or FP16 model, unless it loses objects."""
    from drone_edge.calibration.data.reader import read_labelled_set, read_set
    from drone_edge.calibration.quantise.calibrate import CalibrationJob, calibrate
    from drone_edge.model.file import STARTER, load_model

    if not data and not check:
        raise InputError("give footage with drones in it, as --data or as --check; a camera alone cannot be judged")
    model = STARTER if str(model) == "starter" else model
    shared.check_output(output, model)
    settings = given.load()
    job = CalibrationJob(
        model=load_model(model),
        precision=precision,
        data=[clip for path in data or () for clip in read_set(path)],
        check=read_labelled_set(check) if check else None,
        camera=camera,
        camera_s=camera_seconds,
        method=method,
        frames=frames,
        check_frames=check_frames,
        augment=augment,
        scan=settings.scan,
        alert_on=settings.alert_on,
    )
    with shared.unwinding_on_sigterm():
        reduced = calibrate(job, scratch=output.parent)
        reduced.save(output)
    _show_report(output, precision, reduced.spec.report or {})


def _show_report(output: Path, precision: ReducedPrecision, report: dict[str, Any]) -> None:
    from drone_edge.calibration.quantise.accuracy_check import MIN_OBJECTS

    rows = [[name, *map(str, row.values())] for name, row in report["recall"].items()]
    rows.append(["false detections", "", str(report["false_by_fp32"]), str(report["false"])])
    title = f"Against {report['against']}, on {report['frames']} frames"
    shared.show_table(title, ["Drones by size", "Objects", "Found by FP32", f"Found by {precision.name}"], rows)
    if unjudged := report["too_few_to_judge"]:
        shared.show(
            f"Too few drones to judge these sizes: {', '.join(unjudged)}. Each needs {MIN_OBJECTS} that FP32 finds."
        )
    int8_note = ""
    if "method" in report:
        int8_note = f" by {report['method']}, with {report['int8_share']:.0%} of its convolution work in INT8"
    shared.show(f"{output}: {precision.name}{int8_note}")
