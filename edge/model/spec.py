"""The metadata in a model file, and the names of its tensors."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from drone_edge.core.options import MAX_SIDE_PX
from drone_edge.plugins.head import Head
from drone_edge.plugins.preprocess import Normalisation

FORMAT_VERSION = 1
IMAGE, BOXES, SCORES = "image", "boxes", "scores"

Precision = Literal["fp32", "fp16", "int8"]
Size = tuple[int, int]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class State(Strict):
    """One feature map that a temporal model returns, and takes back from an earlier frame."""

    input: str
    output: str
    channels: PositiveInt
    stride: PositiveInt

    def shape(self, size: Size) -> tuple[int, ...]:
        return 1, self.channels, math.ceil(size[1] / self.stride), math.ceil(size[0] / self.stride)


class ModelSpec(Strict):
    format_version: Literal[1] = 1
    labels: Annotated[tuple[str, ...], Field(min_length=1)]
    normalisation: Normalisation = Normalisation()
    size: tuple[Side, Side]  # width and height: of a tile, and of the box that a scaled frame is fitted into
    size_step: PositiveInt | None = None  # set if the input may be any multiple of it, and not only `size`
    unscaled: bool = False  # whether a whole frame goes in as it is, which needs `size_step`
    largest_px: PositiveInt | None = None  # the largest object that it finds, if a frame can hold a larger
    centred: bool = True  # whether padding goes on all sides, or only right and below
    head: Head
    min_score: Probability = 0.25
    alert_confidence: Probability = 0.25  # the mean score that a drone's track needs
    defers_to_verifier: bool = False  # whether the track verifier leads in naming objects, or only vetoes doubtful ones
    states: tuple[State, ...] = ()
    lag: Annotated[int, Field(ge=1, le=30)] = 1  # how many frames earlier the states come from
    precision: Precision = "fp32"
    report: dict[str, Any] | None = None  # how the model's accuracy was measured, and the result

    def padded(self, size: Size) -> Size:
        """The smallest input that holds an image of this size."""
        if self.size_step is None:
            return self.size
        width, height = (math.ceil(side / self.size_step) * self.size_step for side in size)
        return width, height

    def input_shapes(self, size: Size) -> dict[str, tuple[int, ...]]:
        image = (1, self.normalisation.channels, size[1], size[0])
        return {IMAGE: image} | {state.input: state.shape(size) for state in self.states}

    @property
    def outputs(self) -> list[str]:
        return [BOXES, SCORES, *(state.output for state in self.states)]
