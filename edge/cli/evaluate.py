import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from drone_edge.cli import shared
from drone_edge.cli.settings import DETECTION, ExplicitConfigOption, GivenSettings, takes_settings
from drone_edge.core.options import Device


@takes_settings(*DETECTION, config_option=ExplicitConfigOption)
def evaluate(
    given: GivenSettings,
    data: Annotated[Path, Option(metavar="LABELS", help="A labelled set.")],
    as_camera: shared.AsCameraOption = None,
    fps: Annotated[float | None, Option(help="Drop frames down to this rate.")] = None,
    scale: Annotated[float, Option(help="Resize each frame by this factor.")] = 1.0,
    match: Annotated[
        Literal["centre", "overlap"], Option(help="What makes a hit in the threshold search and by size.")
    ] = "centre",
    robustness: Annotated[bool, Option("--robustness", help="Also score each augmentation.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report with images.")] = None,
) -> None:
    """Measure a model's detections and alerts against labels."""
    from drone_edge.calibration.data.reader import read_labelled_set
    from drone_edge.calibration.scoring.evaluate import Evaluation
    from drone_edge.calibration.scoring.report import make_tables, render_html
    from drone_edge.calibration.scoring.resample import Resampling
    from drone_edge.calibration.scoring.robustness import measure_robustness
    from drone_edge.files import replacing
    from drone_edge.inference.detector import Detector
    from drone_edge.model.file import load_model
    from drone_edge.pipeline import Pipeline

    settings, options = given.load_for_recording(as_camera)
    resampling = Resampling(fps, scale)
    if report:
        shared.check_output(report, data)
    model = load_model(settings.model)
    clips = read_labelled_set(data)
    with Pipeline(model, **options) as pipeline:
        evaluation = Evaluation(pipeline, match)
        figures = evaluation.run(clips, resampling)
    if robustness:
        # On the CPU, since every new image size would need an engine of its own.
        with Detector(model, scan=settings.scan, min_score=settings.min_score, device=Device.CPU) as detector:
            figures["robustness"] = measure_robustness(detector, clips, pipeline.policy, match)
    if report:
        with replacing(report) as partial:
            partial.write_text(render_html(figures, evaluation.misses, evaluation.false_alarms), "utf-8")
    if as_json:
        shared.show(json.dumps(figures))
    else:
        for table in make_tables(figures):
            shared.show_table(*table)
