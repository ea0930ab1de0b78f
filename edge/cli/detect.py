import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from drone_edge.cli import shared
from drone_edge.cli.settings import DETECTION, ExplicitConfigOption, GivenSettings, takes_settings
from drone_edge.core.errors import InputError

log = logging.getLogger(__name__)


@takes_settings(*DETECTION, config_option=ExplicitConfigOption)
def detect(
    given: GivenSettings,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Videos or images.")],
    as_camera: shared.AsCameraOption = None,
    as_json: shared.JsonOption = False,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write annotated copies here.")] = None,
    explain: Annotated[bool, Option("--explain", help="Say why each track did or did not alert.")] = False,
) -> None:
    """Find drones in videos and images, with no broker."""
    from drone_edge.camera.recording import is_image
    from drone_edge.cli.detect_output import print_results
    from drone_edge.cli.explain import Explainer
    from drone_edge.drawing.detections import annotated_path, save_annotated
    from drone_edge.files import make_folder
    from drone_edge.pipeline import Pipeline

    settings, options = given.load_for_recording(as_camera)
    saved_paths: set[Path] = set()
    has_failed = False
    with Pipeline(settings.model, require_drone_class=False, **options) as pipeline:
        if pipeline.policy.problem:
            log.warning("%s", pipeline.policy.problem)
        if save:
            make_folder(save)
        for file in files:
            results = pipeline.process_file(file)
            if save:
                results = save_annotated(results, annotated_path(file, save, saved_paths), pipeline.policy)
            explainer = Explainer(pipeline, is_still=is_image(file)) if explain else None
            try:
                print_results(results, file, pipeline.detector.model.digest, as_json, explainer)
            except InputError as error:
                log.error("error: %s", error)
                has_failed = True
    if has_failed:
        raise Exit(InputError.exit_status)
