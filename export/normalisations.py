"""The normalisations that detectors are commonly trained with."""

from drone_edge.model.yolo import GREY
from drone_edge.plugins.preprocess import Normalisation

_MEAN = (123.675, 116.28, 103.53)
_STD = (58.395, 57.12, 57.375)

RGB_OVER_255 = Normalisation()
RGB_LEVELS = Normalisation("rgb", std=(1, 1, 1))
BGR_LEVELS = Normalisation("bgr", std=(1, 1, 1))
IMAGENET = Normalisation("rgb", _MEAN, _STD, padding=_MEAN)
BGR_IMAGENET = Normalisation("bgr", _MEAN[::-1], _STD[::-1], padding=_MEAN[::-1])
GREY_OVER_255 = GREY
GREY_LEVELS = Normalisation("grey", (0.0,), (1.0,), (114.0,))
USUAL = (RGB_OVER_255, BGR_LEVELS, IMAGENET, RGB_LEVELS, BGR_IMAGENET)  # the commonest first


def look_alikes(given: Normalisation) -> list[Normalisation]:
    """Return the normalisations that the given one could be a mistake for."""
    others = [GREY_OVER_255, GREY_LEVELS]
    if given.channels == 3:
        swapped = Normalisation("bgr" if given.colours == "rgb" else "rgb", given.mean, given.std, given.padding)
        others = [swapped, *USUAL]
    by_text = {as_toml(each): each for each in others}
    return [each for text, each in by_text.items() if text != as_toml(given)]


def as_toml(normalisation: Normalisation) -> str:
    """Return a normalisation as a description writes it."""
    mean, std = (", ".join(f"{value:g}" for value in values) for values in (normalisation.mean, normalisation.std))
    return f'{{ colours = "{normalisation.colours}", mean = [{mean}], std = [{std}] }}'
