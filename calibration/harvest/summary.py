"""A round's figures: stored with its set, and printed beside those of the round before."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.files import read_text

SUMMARY_NAME = "summary.json"
MAX_SUMMARY_BYTES = 200_000_000


class Source(BaseModel):
    name: str
    frames: int
    drone_free: bool


class Figures(BaseModel):
    """Counted before duplicates are dropped and the cap applies, so that rounds compare."""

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


class Summary(BaseModel):
    format_version: Literal[1] = 1
    labelling: Literal["model-labelled"] = "model-labelled"
    round: int
    model: str
    options: dict[str, float | str | list[str]]  # those that move the figures
    figures: Figures
    previous: Figures | None
    duplicates: int
    over_cap: int
    written: dict[str, int]
    sources: list[Source]

    def differences(self, other: "Summary") -> list[str]:
        """What changed besides the model."""
        options = [f"--{name}" for name, value in self.options.items() if other.options.get(name) != value]
        is_same_footage = sorted(map(repr, self.sources)) == sorted(map(repr, other.sources))
        return options if is_same_footage else ["footage", *options]

    def lines(self) -> Iterator[str]:
        before = [f"round {self.round - 1}", "change"] if self.previous else []
        yield _row("", [f"round {self.round}", *before])
        for name, title in _TITLES.items():
            now, digits = getattr(self.figures, name), ".3f" if name == "confidence" else "d"
            cells = [_cell(now, digits)]
            if self.previous:
                then = getattr(self.previous, name)
                cells += [_cell(then, digits), _cell(None if None in (now, then) else now - then, f"+{digits}")]
            yield _row(title, cells)
        yield f"left out: near-duplicates {self.duplicates}, over the cap {self.over_cap}"
        yield f"written, {self.labelling}: " + ", ".join(f"{kind} {count}" for kind, count in self.written.items())


def read_summary(folder: Path) -> Summary:
    path = folder if folder.is_file() else folder / SUMMARY_NAME
    try:
        return Summary.model_validate_json(read_text(path, MAX_SUMMARY_BYTES))
    except ValidationError as error:
        raise InputError(f"{path} is not a harvest summary that this release reads: {describe(error)}") from None


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _row(title: str, cells: list[str]) -> str:
    return f"{title:20}" + "".join(f"{cell:>10}" for cell in cells)
