"""The parts of the recipe, on generated scenes."""

import numpy as np
import pytest
import torch

from drone_edge.core.detections import centres
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.starter.checkpoint import DETECTOR_FILE, SHIPPED, VERIFIER_FILE, load_weights
from drone_edge.starter.classes import BIRD, CLUTTER, IGNORED, MULTIROTOR
from drone_edge.starter.detector.network import FEATURES, StarterNetwork
from drone_edge.starter.footage import Footage
from drone_edge.starter.verifier.calibration import (
    CLASS_PRIORS,
    Observations,
    ObservedTrack,
    drone_logits,
    fit_decision,
    level_exceeded,
)
from drone_edge.starter.verifier.network import VerifierModule
from drone_edge.starter.verifier.tracks import class_at, record_tracks
from drone_edge.verification.evidence import Evidence, Facts
from drone_edge.verification.file import load_verifier
from drone_edge.verification.network import random_inputs
from tests.support import scenes


def test_the_shipped_checkpoints_are_the_shipped_models():
    rng = np.random.default_rng(0)
    images = {"image": rng.normal(0, 1, (1, 1, 64, 96)), "earlier": rng.random((1, FEATURES, 8, 12))}
    for network, name, data, inputs in (
        (StarterNetwork(), DETECTOR_FILE, load_model().data, images),
        (VerifierModule(), VERIFIER_FILE, load_verifier(load_model()).data, random_inputs()),
    ):
        arrays = {key: array.astype(np.float32) for key, array in inputs.items()}
        with torch.no_grad():
            outputs = load_weights(network, SHIPPED / name)(*map(torch.from_numpy, arrays.values()))
        first = outputs[0] if isinstance(outputs, tuple) else outputs
        np.testing.assert_allclose(open_session(data).run(None, arrays)[0], first, atol=2e-3)


def flight():
    places = [scenes.crossing(number / 10) for number in range(12)]
    objects = [np.array([(*place, 40, 30, MULTIROTOR)]) for place in places]
    return Footage.from_images([image[..., ::-1] for image in scenes.arrays(scenes.drone, 1.2, fps=10)], objects)


@pytest.mark.parametrize("seed", range(4))
def test_the_labels_follow_footage_that_is_scaled_mirrored_or_reversed(seed):
    varied = flight().varied(0.8, np.random.default_rng(seed))
    found = Detector(device="cpu").detect_still(next(varied.frames()).image)
    np.testing.assert_allclose(centres(found.boxes[:1]), varied.objects[0][:, :2], atol=4)


def test_a_recorded_track_has_the_class_of_its_labels():
    longest = max(record_tracks([flight()], load_model()), key=lambda track: len(track.indices))
    assert (longest.indices.tolist(), set(longest.class_ids)) == (list(range(2, 12)), {MULTIROTOR})


def test_a_small_part_of_a_large_object_is_not_that_object():
    objects = np.array([(100, 100, 200, 120, BIRD)])
    assert [class_at(objects, (90, 90), size_px) for size_px in (150, 40, 8)] == [BIRD, IGNORED, CLUTTER]
    assert class_at(objects, (300, 90), 150) == CLUTTER


def test_a_threshold_is_exceeded_about_as_often_as_was_asked():
    rng = np.random.default_rng(0)
    levels = [level_exceeded(rng.exponential(2, 300), times=0.5) for _ in range(200)]
    assert 300 * np.exp(-np.median(levels) / 2) == pytest.approx(0.5, rel=0.2)


def test_the_decision_turns_overconfident_cues_into_probabilities():
    rng = np.random.default_rng(0)

    def tracks(count):
        class_ids = rng.choice(6, count, p=CLASS_PRIORS)
        cues = torch.tensor(1.5 * (rng.normal(0, 1, (count, 3, 6)) + np.eye(6)[class_ids, None])).log_softmax(2).numpy()
        facts = Facts(10, 1, 8, 40, 2, 20, 30)
        return [
            ObservedTrack([Evidence(facts, [0.1] * 6, rows, False)], np.array([class_id]))
            for rows, class_id in zip(cues, class_ids, strict=True)
        ]

    decision = fit_decision(Observations(tracks(1500), 1, [], tracks(50)))
    unseen = tracks(3000)
    confidences = 1 / (1 + np.exp(-drone_logits(decision, [track.evidence[0] for track in unseen], "track")))
    is_drone = np.array([track.class_ids[0] < BIRD for track in unseen])
    for chosen in (confidences < 0.2, (confidences > 0.3) & (confidences < 0.7), confidences > 0.8):
        assert is_drone[chosen].mean() == pytest.approx(confidences[chosen].mean(), abs=0.06)
