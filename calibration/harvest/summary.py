"""The summary of a round. It is stored with the set, and printed beside that of the previous round."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.files import read_text

SUMMARY_NAME = "summary.json"
MAX_SUMMARY_BYTES = 200_000_000


class SourceFile(BaseModel):
    """One video or still that a round read."""

    name: str
    frames: int
    drone_free: bool


class HarvestMetrics(BaseModel):
    """What the model found in a round.

    Frames are counted before duplicates are dropped and the cap applies, so that rounds can be compared.
    """

    site_frames: int = 0
    usable: int = 0
    confidence: float | None = None  # the mean score of all drone detections in site footage
    drone_free_frames: int = 0
    false_alarms: int = 0  # frames
    false_alerts: int = 0
    doubtful: int = 0


_TITLES = {
    "site_frames": "site frames",
    "usable": "usable frames",
    "confidence": "mean drone score",
    "drone_free_frames": "drone-free frames",
    "false_alarms": "false-alarm frames",
    "false_alerts": "false alerts",
    "doubtful": "doubtful frames",
}


class HarvestSummary(BaseModel):
    """The contents of `summary.json`."""

    format_version: Literal[1] = 1
    labelling: Literal["model-labelled"] = "model-labelled"
    round: int
    model: str
    options: dict[str, float | str | list[str]]  # those that affect the figures
    figures: HarvestMetrics
    previous: HarvestMetrics | None
    duplicates: int
    over_cap: int
    written: dict[str, int]
    sources: list[SourceFile]

    def differences(self, other: "HarvestSummary") -> list[str]:
        """Return what differs from another round, besides the model. Older rounds do not record every option."""
        options = [f"--{name}" for name, value in self.options.items() if other.options.get(name, value) != value]
        is_same_footage = sorted(map(repr, self.sources)) == sorted(map(repr, other.sources))
        return options if is_same_footage else ["footage", *options]

    def lines(self) -> Iterator[str]:
        """Yield the summary as lines of text for a terminal."""
        comparison_titles = [f"round {self.round - 1}", "change"] if self.previous else []
        yield _row("", [f"round {self.round}", *comparison_titles])
        for name, title in _TITLES.items():
            value = getattr(self.figures, name)
            number_format = ".3f" if name == "confidence" else "d"
            cells = [_cell(value, number_format)]
            if self.previous:
                previous = getattr(self.previous, name)
                change = None if None in (value, previous) else value - previous
                cells += [_cell(previous, number_format), _cell(change, f"+{number_format}")]
            yield _row(title, cells)
        yield f"left out: near-duplicates {self.duplicates}, over the cap {self.over_cap}"
        written = ", ".join(f"{category} {count}" for category, count in self.written.items())
        yield f"written, {self.labelling}: {written}"


def read_summary(folder: Path) -> HarvestSummary:
    """Read a round's summary, from its folder or from the file itself."""
    path = folder if folder.is_file() else folder / SUMMARY_NAME
    try:
        return HarvestSummary.model_validate_json(read_text(path, MAX_SUMMARY_BYTES))
    except ValidationError as error:
        raise InputError(f"{path} is not a harvest summary that this release reads: {describe(error)}") from None


def _cell(value: float | None, number_format: str) -> str:
    return "-" if value is None else format(value, number_format)


def _row(title: str, cells: list[str]) -> str:
    return f"{title:20}" + "".join(f"{cell:>10}" for cell in cells)
