"""Draw what an exported model finds, so that a person can check the boxes and their names."""

import math
from collections.abc import Sequence

from PIL import Image

from drone_edge.core.detections import Detections
from drone_edge.drawing.detections import draw_detections
from drone_edge.export.proof.scenes import Scene
from drone_edge.export.proof.views import PLAIN, canvas_size
from drone_edge.export.verify import ExportedRunner
from drone_edge.model.file import Model
from drone_edge.verification.policy import Policy

_COLUMNS = 2


def draw_findings(model: Model, scenes: Sequence[Scene]) -> Image.Image:
    """Return the scenes side by side, each with the model's detections."""
    spec = model.spec
    runner = ExportedRunner(model, canvas_size(spec))
    width, height = map(max, zip(*(scene.image.size for scene in scenes), strict=True))
    sheet = Image.new("RGB", (width * min(len(scenes), _COLUMNS), height * math.ceil(len(scenes) / _COLUMNS)))
    for index, scene in enumerate(scenes):
        rows = runner.detect(PLAIN.render(scene.image, spec), PLAIN.render(scene.earlier, spec), spec.min_score)
        rows = rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)]  # an untrained head gives boxes inside out
        drawing = scene.image.copy()
        draw_detections(drawing, Detections(rows, spec.labels), Policy.for_model(spec))
        row, column = divmod(index, _COLUMNS)
        sheet.paste(drawing, (column * width, row * height))
    return sheet
