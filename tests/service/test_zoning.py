"""What the service needs of a pipeline whose masks change."""

import numpy as np

from drone_edge.core.zones import Zoning
from drone_edge.pipeline import Pipeline
from tests.support.models import bright_box_model
from tests.support.remote import WHOLE


def test_the_focus_scan_finds_a_hovering_drone_once_its_mask_is_taken_away():
    pixels = np.zeros((720, 1280), np.uint8)
    pixels[100:116, 100:116] = 255
    kinds = []
    with Pipeline(bright_box_model(), scan="focus", masks=[WHOLE]) as pipeline:
        for phase, masks in enumerate([[WHOLE], [], [WHOLE]]):
            pipeline.change_zoning(Zoning(masks=masks))
            results = [pipeline.process(pixels, 5 * phase + number / 5) for number in range(25)]
            kinds.append([alert.kind for result in results for alert in result.alerts if alert.kind != "update"])
    assert kinds == [[], ["new"], ["end"]]
