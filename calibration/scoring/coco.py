"""COCO's average precision, from faster-coco-eval."""

from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from drone_edge.calibration.scoring.matching import GroundTruth

_STATISTICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_MAX_DETECTIONS = 100  # all that COCO reads of an image


class AveragePrecision:
    """Collects detections and labels, and computes COCO's AP over all of them."""

    def __init__(self) -> None:
        self._annotations: list[dict[str, Any]] = []
        self._rows_by_image: list[np.ndarray] = []
        self._ignored: list[tuple[int, list[float]]] = []

    def add(self, rows: np.ndarray, truth: GroundTruth) -> None:
        """Add one image's detections, with the best first, and its labels."""
        image_id = len(self._rows_by_image) + 1
        self._rows_by_image.append(rows[:_MAX_DETECTIONS])
        for box, class_id in zip(truth.boxes.tolist(), truth.classes.tolist(), strict=True):
            self._annotations.append(_annotation(image_id, box, class_id))
        self._ignored += [(image_id, box) for box in truth.ignored.tolist()]

    def summary(self) -> dict[str, float | None]:
        """Return each AP. It is None where there is no object to measure."""
        classes = sorted({annotation["category_id"] for annotation in self._annotations})
        results = [
            _annotation(image_id, row[:4], int(row[5])) | {"score": row[4]}
            for image_id, rows in enumerate(self._rows_by_image, 1)
            for row in rows.tolist()
        ]
        if not classes or not results:
            return dict.fromkeys(_STATISTICS, 0.0 if classes else None)
        # COCO ignores the detections in a crowd of their own class.
        crowds = [
            _annotation(image_id, box, class_id) | {"iscrowd": 1}
            for image_id, box in self._ignored
            for class_id in classes
        ]
        dataset = COCO(
            {
                "images": [{"id": image_id} for image_id in range(1, len(self._rows_by_image) + 1)],
                "categories": [{"id": class_id, "name": str(class_id)} for class_id in classes],
                "annotations": [annotation | {"id": n} for n, annotation in enumerate(self._annotations + crowds, 1)],
            }
        )
        evaluator = COCOeval_faster(dataset, dataset.loadRes(results), "bbox", print_function=lambda *_: None)
        evaluator.run()
        values = (round(float(value), 4) if value >= 0 else None for value in evaluator.stats)
        return dict(zip(_STATISTICS, values, strict=False))


def _annotation(image_id: int, box: list[float], class_id: int) -> dict[str, Any]:
    x1, y1, x2, y2 = box
    width, height = x2 - x1, y2 - y1
    return {
        "image_id": image_id,
        "category_id": class_id,
        "bbox": [x1, y1, width, height],
        "area": width * height,
        "iscrowd": 0,
    }
