"""A data set as it was read, and the line that accounts for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from drone_edge.calibration.data.clip import IGNORED, Clip

_MAX_CLASSES_SHOWN = 12


@dataclass
class DataSet:
    """The clips of one split, with what the user should know of how they were found."""

    clips: list[Clip]
    formats: set[str] = field(default_factory=set)
    split: str = ""  # the words that say which split was read, if the set has any
    notes: list[str] = field(default_factory=list)

    def describe(self) -> str:
        """Return one line with the format, the split, the counts and the classes."""
        stills = [clip for clip in self.clips if clip.is_still]
        videos = [clip for clip in self.clips if not clip.is_still]
        counts = []
        if stills:
            counts.append(count_of(len(stills), "image"))
        if backgrounds := sum(clip.truth == {0: ()} for clip in stills):
            counts[-1] += f" ({count_of(backgrounds, 'background')})"
        if videos:
            counts.append(count_of(len(videos), "video"))
        if frames := sum(len(clip.truth) for clip in videos):
            counts[-1] += f" ({count_of(frames, 'labelled frame')})"
        unlabelled = sum(not clip.truth for clip in self.clips)
        if unlabelled == len(self.clips):
            return "; ".join([" and ".join(counts), "no labels read", *self.notes])
        parts = [f"{' and '.join(sorted(self.formats))} labels, {self.split or 'no split'}", " and ".join(counts)]
        if unlabelled:
            parts.append(f"{unlabelled} of them with no labels")
        return "; ".join([*parts, self._describe_boxes(), *self.notes])

    def _describe_boxes(self) -> str:
        boxes = Counter(label.name for clip in self.clips for labels in clip.truth.values() for label in labels)
        by_class = [f"{count} {'ignored' if name == IGNORED else repr(name)}" for name, count in boxes.most_common()]
        return f"boxes: {shortened(by_class) or 'none'}"


def count_of(count: int, noun: str) -> str:
    """Return a number with its noun, such as `1 image` or `2 images`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def shortened(items: Iterable[str]) -> str:
    """Join a list of classes with commas, and cut it short if it is long."""
    items = list(items)
    rest = len(items) - _MAX_CLASSES_SHOWN
    return ", ".join(items[:_MAX_CLASSES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def describe_split(chosen: str | None, wanted: str, present: Iterable[str | None]) -> str:
    """Return the words that say which split was read."""
    if chosen is None:
        return ""
    if others := sorted({split for split in present if split} - {chosen}):
        return f"the {chosen} split (not {' or '.join(others)})"
    return f"the {chosen} split" + ("" if chosen == wanted else f" (it has no {wanted} split)")
