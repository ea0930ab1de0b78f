"""One round of harvesting, from footage to a finished folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.reader import read_footage
from drone_edge.calibration.data.writer import new_folder
from drone_edge.calibration.harvest.mining import FrameMiner
from drone_edge.calibration.harvest.output import write_selected_frames
from drone_edge.calibration.harvest.pseudo_labels import FrameCategory
from drone_edge.calibration.harvest.summary import SUMMARY_NAME, HarvestSummary, read_summary
from drone_edge.calibration.progress import progress
from drone_edge.config.settings import Settings
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat
from drone_edge.model.file import Model, load_model
from drone_edge.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HarvestRequest:
    """The arguments of `drone-edge harvest`."""

    footage: Sequence[Path]
    background: Sequence[Path]
    output: Path
    set_format: DatasetFormat
    previous: Path | None
    confident_score: float
    max_frames: int


def harvest_round(request: HarvestRequest, settings: Settings) -> HarvestSummary:
    """Harvest the footage into a new folder, and return the summary."""
    if not 0 <= request.confident_score <= 1:
        raise InputError(f"--confident is a score from 0 to 1, not {request.confident_score}")
    previous = read_summary(request.previous) if request.previous else None
    model = load_model(settings.model)
    pipeline = Pipeline(model, **settings.pipeline_options())
    policy = pipeline.policy
    clips = _find_clips(request)
    with new_folder(request.output) as folder:
        with pipeline:
            miner = FrameMiner(pipeline, request.confident_score, request.max_frames)
            for clip, is_drone_free in progress(clips.items(), "files searched"):
                miner.add_clip(clip, is_drone_free)
        write_selected_frames(miner.selector, list(clips), folder, request.set_format, model)
        options = {
            "confident": request.confident_score,
            "min-score": model.spec.min_score if settings.min_score is None else settings.min_score,
            "scan": settings.scan.value,
            "sweep": settings.sweep or "default",
            "sensitivity": settings.sensitivity.value,
            "verifier": settings.verifier.value,
            "alert-on": sorted(policy.labels[class_id] for class_id in policy.drone_classes),
        }
        summary = _summarise(miner, model, options, previous)
        (folder / SUMMARY_NAME).write_text(summary.model_dump_json(indent=2) + "\n", "utf-8")
    if previous and (differences := summary.differences(previous)):
        log.warning("the rounds differ in %s, so the changes are not the model's alone", ", ".join(differences))
    if summary.figures.site_frames and not summary.figures.usable:
        log.warning("no frame is usable; look at the doubtful ones, and consider a lower --confident")
    return summary


def _find_clips(request: HarvestRequest) -> dict[Clip, bool]:
    """Return each file once, without its labels, and whether it is declared drone-free."""
    if not request.footage and not request.background:
        raise InputError("name site video, or drone-free footage with --background")
    site = _unlabelled_clips(request.footage)
    drone_free = _unlabelled_clips(request.background)
    undeclared = [clip for path, clip in site.items() if path not in drone_free]
    videos = [clip for clip in undeclared if not clip.is_still]
    if undeclared and not videos:
        raise InputError("the site footage holds only stills, which no track can confirm; give video")
    if stills := len(undeclared) - len(videos):
        log.warning("skipping %d stills in the site footage, as no track can confirm them", stills)
    return dict.fromkeys(videos, False) | dict.fromkeys(drone_free.values(), True)


def _unlabelled_clips(paths: Sequence[Path]) -> dict[Path, Clip]:
    return {clip.path.resolve(): clip for path in paths for clip in read_footage(path)}


def _summarise(miner: FrameMiner, model: Model, options: dict, previous: HarvestSummary | None) -> HarvestSummary:
    written = {category.value: len(miner.selector.selected(category)) for category in FrameCategory}
    distinct = miner.selector.distinct_counts.total()
    return HarvestSummary(
        round=previous.round + 1 if previous else 1,
        model=model.digest,
        options=options,
        figures=miner.metrics,
        previous=previous.figures if previous else None,
        duplicates=miner.candidate_count - distinct,
        over_cap=distinct - sum(written.values()),
        written=written,
        sources=miner.sources,
    )
