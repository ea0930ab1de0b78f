from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drone_edge.cli import shared
from drone_edge.core.errors import InputError
from drone_edge.core.options import DatasetFormat, Recipe


def augment(
    data: Annotated[Path, Argument(help="Labelled images or videos.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    recipe: Annotated[
        list[Recipe] | None, Option(help="May be repeated, for equal parts. [default: all that suit each image]")
    ] = None,
    set_format: Annotated[DatasetFormat, Option("--format", help="How the labels are written.")] = DatasetFormat.COCO,
    seed: Annotated[int, Option(min=0, help="The same seed writes the same set.")] = 0,
    every: Annotated[float, Option(metavar="SECONDS", help="The least time between frames taken from a video.")] = 1.0,
) -> None:
    """Write a training set: the originals, and an augmented image for each."""
    if not every >= 0:  # also refuses nan
        raise InputError(f"--every is 0 or more seconds, not {every}")
    from drone_edge.calibration.augment.training_set import write_training_set

    with shared.unwinding_on_sigterm():
        count = write_training_set(data, output, recipe, set_format, seed, every)
    shared.show(f"{output}: {count} original and {count} augmented images")
