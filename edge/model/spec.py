"""The metadata in a model file, and the names of its tensors."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from drone_edge.core.options import MAX_SIDE_PX
from drone_edge.plugins.head import Head
from drone_edge.plugins.preprocess import Normalisation

FORMAT_VERSION = 1
IMAGE = "image"
BOXES = "boxes"
SCORES = "scores"

Precision = Literal["fp32", "fp16", "int8"]
Size = tuple[int, int]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Strict(BaseModel):
    """A base for immutable settings that reject unknown keys, infinity and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class State(Strict):
    """One feature map that a temporal model returns, and takes back from an earlier frame."""

    input: str
    output: str
    channels: PositiveInt
    stride: PositiveInt

    def shape(self, size: Size) -> tuple[int, ...]:
        """Return the map's NCHW shape for an input of this size."""
        width, height = size
        return 1, self.channels, math.ceil(height / self.stride), math.ceil(width / self.stride)


class ModelSpec(Strict):
    """A model file's metadata: how to prepare its input and decode its outputs. See docs/model-file.md."""

    format_version: Literal[1] = 1
    labels: Annotated[tuple[str, ...], Field(min_length=1)]
    normalisation: Normalisation = Normalisation()
    size: tuple[Side, Side]  # width and height: of a tile, and of the box that a scaled frame is fitted into
    size_step: PositiveInt | None = None  # set if the input may be any multiple of it, and not only `size`
    unscaled: bool = False  # whether a whole frame goes in as it is, which needs `size_step`
    largest_px: PositiveInt | None = None  # the largest object that it finds, if a frame can hold a larger
    centred: bool = True  # whether padding goes on all sides, or only right and below
    stretched: bool = False  # whether a whole frame is stretched to fill the input, in place of padding
    head: Head
    min_score: Probability = 0.25
    alert_confidence: Probability = 0.25  # the mean score that a drone's track needs
    defers_to_verifier: bool = False  # whether the verifier decides a track's class, or only vetoes doubtful tracks
    states: tuple[State, ...] = ()
    lag: Annotated[int, Field(ge=1, le=30)] = 1  # how many frames earlier the states come from
    precision: Precision = "fp32"
    report: dict[str, Any] | None = None  # how the model's accuracy was measured, and the result

    def padded(self, size: Size) -> Size:
        """Return the smallest input size that holds an image of this size."""
        if self.size_step is None:
            return self.size
        width, height = (math.ceil(side / self.size_step) * self.size_step for side in size)
        return width, height

    def input_shapes(self, size: Size) -> dict[str, tuple[int, ...]]:
        """Return the shape of each input tensor, by name, for an input of this size."""
        width, height = size
        image = (1, self.normalisation.channels, height, width)
        return {IMAGE: image} | {state.input: state.shape(size) for state in self.states}

    @property
    def outputs(self) -> list[str]:
        """The names of the output tensors, in order."""
        return [BOXES, SCORES, *(state.output for state in self.states)]
