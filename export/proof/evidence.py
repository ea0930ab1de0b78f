"""Measure whether a reading finds objects, and whether its boxes follow them from view to view."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from drone_edge.core.detections import areas, centres
from drone_edge.export.proof.anchors import AnchorFit
from drone_edge.export.proof.reading import Reading, to_input
from drone_edge.export.proof.scenes import Scene
from drone_edge.export.proof.views import MOVED, PLAIN, View, canvas_size
from drone_edge.export.source import SourceRunner, sized_head
from drone_edge.model.description import Description
from drone_edge.plugins.detection_nms import detection_nms
from drone_edge.plugins.head import Limits

MIN_FOLLOWED_FRACTION = 0.4  # of the summed scores. A weak model's faint boxes come and go
_MIN_SCORE_RANGE = (0.2, 0.5)  # a lower minimum score lets clutter in, and a higher one leaves little to judge by
_ENOUGH_SCENES = 4  # with a followed object. The search gives up after twice as many with any box
_MAX_BOXES = 50  # in each view. Among more, a box would find its match by chance
_MAX_CANDIDATES = 1000  # so that NMS is quick even if a wrong reading gives every anchor a high score


@dataclass
class Evidence:
    """What one reading showed. `weight` is the sum of the scores of the objects that were followed."""

    reading: Reading
    anchors: AnchorFit = field(default_factory=AnchorFit)
    scenes_tried: int = 0
    scenes_shown: list[Scene] = field(default_factory=list)
    boxes: int = 0
    boxes_weight: float = 0.0
    best_score: float = 0.0
    labels: list[str] = field(default_factory=list)  # of the objects that were followed
    weight: float = 0.0
    known_objects: int = 0
    hits: float = 0.0  # the sum of the best score on each known object, or else in each scene

    @property
    def merit(self) -> float:
        """How well the reading does. Where the objects are known, this is an F1 score in which a box counts its score.

        The number of boxes is no measure: raised contrast makes a model find many that follow, but are false.
        """
        return 2 * self.hits / (self.known_objects + self.boxes_weight) if self.known_objects else self.hits

    @property
    def fault(self) -> str | None:
        """Why the reading is not shown to be right, or None if it is."""
        if not self.boxes:
            return "it finds nothing"
        if self.best_score > 1.001:
            return f"its scores reach {self.best_score:.3g}, so they are not probabilities"
        if self.weight < MIN_FOLLOWED_FRACTION * self.boxes_weight:
            return f"only {len(self.labels)} of its {self.boxes} boxes follow an object when the picture is moved"
        return self.anchors.fault


def gather_evidence(
    source: SourceRunner, reading: Reading, scenes: Sequence[Scene], *, fully: bool = False
) -> Evidence:
    """Try a reading on the scenes in turn, until there is enough to judge it by. With `fully`, only failure ends it."""
    evidence = Evidence(reading)
    scenes_with_boxes = 0
    for scene in scenes:
        evidence.scenes_tried += 1
        evidence.known_objects += 0 if scene.objects is None else len(scene.objects)
        scenes_with_boxes += _try_scene(source, scene, evidence)
        is_hopeless = evidence.fault and (scenes_with_boxes >= 2 * _ENOUGH_SCENES or evidence.boxes >= _MAX_BOXES)
        if is_hopeless or (len(evidence.scenes_shown) == _ENOUGH_SCENES and not fully):
            break
    return evidence


def _try_scene(source: SourceRunner, scene: Scene, evidence: Evidence) -> bool:
    """Add what one scene shows to the evidence. Return whether there was any box."""
    description = evidence.reading.description
    min_score = float(np.clip(description.min_score, *_MIN_SCORE_RANGE))
    plain = _Look(source, description, scene, PLAIN)
    rows = plain.detections(min_score)
    if not len(rows):
        return False
    looks = [plain, *(_Look(source, description, scene, view) for view in MOVED)]
    is_on_object = _is_on_object(rows[:, :4], scene)
    is_followed = (areas(rows[:, :4]) > 0) & is_on_object.any(axis=1)
    for look in looks[1:]:
        is_followed &= _is_matched(rows, look.detections(min_score / 2), min(look.sized.size))
    evidence.boxes += len(rows)
    evidence.boxes_weight += float(rows[:, 4].sum())
    evidence.best_score = max(evidence.best_score, float(rows[0, 4]))
    evidence.labels += [description.labels[int(class_id)] for class_id in rows[is_followed, 5]]
    evidence.weight += float(rows[is_followed, 4].sum())
    evidence.hits += float((rows[is_followed, 4:5] * is_on_object[is_followed]).max(axis=0, initial=0).sum())
    if is_followed.any():
        evidence.scenes_shown.append(scene)
        for look in looks if evidence.reading.has_given_anchors else ():
            evidence.anchors.add(look.heads, look.sized, min_score)
    return True


class _Look:
    """One run of the model, on one view of a scene."""

    def __init__(self, source: SourceRunner, description: Description, scene: Scene, view: View) -> None:
        self._view = view
        self._scene_size = scene.image.size
        image = to_input(view.render(scene.image, description), description.normalisation)
        earlier = image
        if description.states:
            earlier = to_input(view.render(scene.earlier, description), description.normalisation)
        self.heads = source.heads(description, image, earlier)
        head = replace(description.head, top_k=min(description.head.top_k, _MAX_CANDIDATES), max_detections=_MAX_BOXES)
        self.sized = sized_head(head, canvas_size(description), self.heads)

    def detections(self, min_score: float) -> np.ndarray:
        """Return the rows of the detections, in the scene's pixels."""
        limits = Limits(self.sized.head.threshold(min_score), *self.sized.size)
        rows = detection_nms(*self.heads, limits, self.sized)[0]
        rows[:, :4] = self._view.to_scene(rows[:, :4], self._scene_size, self.sized.size).clip(0, self._scene_size * 2)
        return rows


def _is_matched(rows: np.ndarray, others: np.ndarray, canvas_side: int) -> np.ndarray:
    """Return whether each box is among the others. The class may differ, since a weak model wavers."""
    sides = (rows[:, 2:4] - rows[:, :2]).max(axis=1)
    # The cap keeps a large box that hardly moves from passing for one that follows.
    tolerance = np.minimum(0.25 * sides + 2, canvas_side / 16)
    return (np.abs(rows[:, None, :4] - others[:, :4]).max(axis=2) <= tolerance[:, None]).any(axis=1)


def _is_on_object(boxes: np.ndarray, scene: Scene) -> np.ndarray:
    """Return whether each box is centred on each object, and roughly of its size.

    If the objects are not known, there is one column, in which any box may be.
    """
    if scene.objects is None:
        return np.ones((len(boxes), 1), bool)
    sides = scene.objects[:, 2]
    is_centred = np.abs(centres(boxes)[:, None] - scene.objects[:, :2]).max(axis=2) < sides / 2
    is_in_scale = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)[:, None] < 4 * sides  # some data sets have loose boxes
    return is_centred & is_in_scale
