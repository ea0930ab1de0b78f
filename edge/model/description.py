"""Describe the inputs and outputs of a detector that is not yet a model file. Users write this as TOML."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeInt, model_validator

from drone_edge.core.errors import InputError
from drone_edge.model.spec import ModelSpec, Strict


class OutputSlice(Strict):
    """The columns of an output that hold one quantity, starting at `column`. Without it, the whole output."""

    output: str
    column: NonNegativeInt | None = None


class BoxSlice(OutputSlice):
    """Where the boxes are, and how their coordinates are written."""

    relative: bool = False  # whether coordinates are fractions of the input's width and height
    yx: bool = False  # whether each y comes before its x


class ScoreSlice(OutputSlice):
    """Where the class scores are, and what must still be done to them."""

    softmax: bool = False  # whether a softmax over the columns is still to be taken
    background: bool | Literal["last"] = False  # whether a column stands for no object: the first, or else the last

    @property
    def first_class(self) -> int:
        """The number of columns before the first class."""
        return int(self.background is True)


class InputLayout(Strict):
    """The layout of the source's inputs."""

    channels_last: bool = False
    size_input: str | None = None  # an input that takes the image's width and height
    mask_input: str | None = None  # an input that takes a 1 for each pixel that is not padding


class TensorLayout(InputLayout):
    """The layout of the source's inputs and outputs: the `[tensors]` table."""

    anchors_last: bool = False  # whether outputs are (columns, anchors), not (anchors, columns)
    boxes: BoxSlice
    scores: ScoreSlice
    objectness: OutputSlice | None = None  # a factor of every class's score
    classes: OutputSlice | None = None  # set if the outputs are finished detections, each with one score and a class id
    unused_columns: NonNegativeInt = 0  # how many columns of the scores' output follow the last that is described


class Description(ModelSpec):
    """A model file's metadata, and where the source's graph keeps each quantity."""

    tensors: TensorLayout = Field(exclude=True)

    @model_validator(mode="after")
    def _check_consistency(self) -> "Description":
        if self.head.logits and (self.tensors.scores.softmax or self.tensors.objectness):
            raise ValueError("head.logits cannot go with softmax or objectness")
        if max(self.normalisation.std) < 1:
            raise ValueError("mean and std are in levels of 0 to 255, so multiply them by 255")
        return self

    def spec(self) -> ModelSpec:
        """Return the metadata alone, without `tensors`."""
        return ModelSpec.model_validate(self.model_dump())


def choose_labels(given: Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    """Return the user's class names, or else the file's own. Raise `InputError` if their numbers differ."""
    if given and len(given) != len(own):
        raise InputError(f"it has {len(own)} classes ({', '.join(own)}), but {len(given)} labels are given")
    return tuple(given or own)
