"""One round of harvesting, from footage to a finished folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.data.writer import new_folder
from drone_edge.calibration.harvest.judge import Kind
from drone_edge.calibration.harvest.store import store
from drone_edge.calibration.harvest.summary import SUMMARY_NAME, Summary, read_summary
from drone_edge.calibration.harvest.survey import Survey
from drone_edge.calibration.progress import progress
from drone_edge.config.settings import Settings
from drone_edge.core.errors import InputError
from drone_edge.core.options import SetFormat
from drone_edge.model.file import Model, load_model
from drone_edge.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    footage: Sequence[Path]
    background: Sequence[Path]
    output: Path
    form: SetFormat
    previous: Path | None
    confident: float
    max_frames: int


def harvest_round(request: Request, settings: Settings) -> Summary:
    if not 0 <= request.confident <= 1:
        raise InputError(f"--confident is a score from 0 to 1, not {request.confident}")
    previous = read_summary(request.previous) if request.previous else None
    model = load_model(settings.model)
    pipeline = Pipeline(model, **settings.pipeline_options())
    policy = pipeline.policy
    clips = _find_clips(request)
    with new_folder(request.output) as folder:
        with pipeline:
            survey = Survey(pipeline, request.confident, request.max_frames)
            for clip, is_drone_free in progress(clips.items(), "files searched"):
                survey.add(clip, is_drone_free)
        store(survey.shortlist, list(clips), folder, request.form, model)
        options = {
            "confident": request.confident,
            "min-score": model.spec.min_score if settings.min_score is None else settings.min_score,
            "scan": settings.scan.value,
            "alert-on": sorted(policy.labels[number] for number in policy.drone_classes),
        }
        summary = _summarise(survey, model, options, previous)
        (folder / SUMMARY_NAME).write_text(summary.model_dump_json(indent=2) + "\n", "utf-8")
    if previous and (differences := summary.differences(previous)):
        log.warning("the rounds differ in %s, so the changes are not the model's alone", ", ".join(differences))
    if summary.figures.site_frames and not summary.figures.usable:
        log.warning("no frame is usable; look at the doubtful ones, and consider a lower --confident")
    return summary


def _find_clips(request: Request) -> dict[Clip, bool]:
    """Each file once, without any labels that it has, and whether it is declared drone-free."""
    if not request.footage and not request.background:
        raise InputError("name site video, or drone-free footage with --background")
    site, drone_free = (
        {clip.path.resolve(): Clip(clip.path, {}) for path in paths for clip in read_set(path)}
        for paths in (request.footage, request.background)
    )
    undeclared = [clip for place, clip in site.items() if place not in drone_free]
    videos = [clip for clip in undeclared if not clip.is_still]
    if undeclared and not videos:
        raise InputError("the site footage holds only stills, which no track can confirm; give video")
    if stills := len(undeclared) - len(videos):
        log.warning("skipping %d stills in the site footage, as no track can confirm them", stills)
    return dict.fromkeys(videos, False) | dict.fromkeys(drone_free.values(), True)


def _summarise(survey: Survey, model: Model, options: dict, previous: Summary | None) -> Summary:
    written = {kind.value: len(survey.shortlist.best_first(kind)) for kind in Kind}
    distinct = survey.shortlist.distinct.total()
    return Summary(
        round=previous.round + 1 if previous else 1,
        model=model.digest,
        options=options,
        figures=survey.figures,
        previous=previous.figures if previous else None,
        duplicates=survey.offered - distinct,
        over_cap=distinct - sum(written.values()),
        written=written,
        sources=survey.sources,
    )
