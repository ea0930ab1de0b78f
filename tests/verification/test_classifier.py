"""The rules that turn probabilities into labels and alerts, on evidence that is made up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.config.detection import AlertOptions
from drone_edge.core.errors import InputError
from drone_edge.model.file import load_model
from drone_edge.tracking.kalman import KalmanFilter
from drone_edge.tracking.track import Track
from drone_edge.verification.classes import VERIFIER_CLASSES
from drone_edge.verification.classifier import Classifier
from drone_edge.verification.evidence import Evidence, Facts
from drone_edge.verification.file import Thresholds
from drone_edge.verification.policy import Policy
from tests.support.models import bright_box_model

STARTER = load_model().spec
OWN = bright_box_model().spec
DISTRIBUTIONS = st.lists(st.floats(1e-6, 1), min_size=6, max_size=6).map(
    lambda weights: dict(zip(VERIFIER_CLASSES, np.divide(weights, sum(weights)), strict=True))
)


def classifier(spec, *alert_on):
    return Classifier(Policy.for_model(spec, AlertOptions(alert_on=list(alert_on))), Thresholds(alert=3, veto=-3))


def evidence(track, looks=None, *, span_px=10, samples=20, is_static=False):
    rows = [[each.get(name, 1e-9) for name in VERIFIER_CLASSES] for each in (*[track] * 4, looks or track, track)]
    return Evidence(Facts(samples, 1, span_px, 50, 1, 10, 30), [], np.log(rows), is_static)


def track_scoring(score):
    track = Track("t", 1, (0, 0, 9, 9), KalmanFilter(0j, 0))
    for number in range(30):
        track.add_score(0, score, number / 30, 1 / 30)
    return track


@pytest.mark.parametrize(
    ("probabilities", "options", "label", "withheld"),
    [
        ({"multirotor": 0.5, "fixed-wing": 0.48, "bird": 0.02}, {}, "drone", None),
        ({"multirotor": 0.8, "bird": 0.2}, {}, "drone", "too little evidence"),
        ({"fixed-wing": 0.3, "airplane": 0.7}, {}, "unidentified", "too little evidence"),
        ({"airplane": 0.99, "bird": 0.01}, {}, "airplane", "another class"),
        ({"airplane": 0.99, "bird": 0.01}, {"span_px": 3}, "unidentified", "too little evidence"),
        ({"clutter": 0.6, "multirotor": 0.4}, {}, "clutter", "clutter"),
        ({"multirotor": 0.98, "clutter": 0.02}, {"is_static": True}, "drone", None),
        ({"multirotor": 0.98, "clutter": 0.02}, {"is_static": True, "samples": 99}, "drone", "has not moved"),
        ({"multirotor": 0.999, "clutter": 0.001}, {"is_static": True, "samples": 99}, "drone", None),
    ],
)
def test_the_verifier_names_a_track_and_says_why_it_is_withheld(probabilities, options, label, withheld):
    classified = classifier(STARTER).by_verifier(evidence(probabilities, **options))
    assert (classified.label, classified.withheld) == (label, withheld)


@given(DISTRIBUTIONS, st.integers(1, 100), st.booleans())
def test_alerting_on_the_unidentified_loses_no_drone(probabilities, samples, is_static):
    seen = evidence(probabilities, samples=samples, is_static=is_static)
    default, eager = (classifier(STARTER, *names).by_verifier(seen) for names in ([], ["Unidentified"]))
    assert default.withheld or not eager.withheld
    assert eager.may_stay_open >= default.may_stay_open
    assert eager.withheld or eager.alert_class == eager.class_id


@given(DISTRIBUTIONS, DISTRIBUTIONS, st.floats(0.3, 1))
def test_a_veto_depends_on_the_objects_looks_alone(track, looks, score):
    first, second = (classifier(OWN).with_veto(track_scoring(score), evidence(each, looks)) for each in (track, looks))
    assert first[:-1] == second[:-1]
    assert not first.withheld or looks["multirotor"] + looks["fixed-wing"] < 0.05


def test_a_surer_detector_needs_a_surer_veto():
    seen = evidence({"multirotor": 0.01, "bird": 0.99})
    withheld = [classifier(OWN).with_veto(track_scoring(score), seen).withheld for score in (0.3, 0.7, 0.9)]
    assert withheld == ["vetoed", "vetoed", None]


@pytest.mark.parametrize(("is_static", "label"), [(True, "clutter"), (False, "bird")])
def test_a_doubtful_bird_that_moves_is_kept_whatever_it_looks_like(is_static, label):
    spec = bright_box_model(labels=("bird", "drone")).spec
    assert classifier(spec).with_veto(track_scoring(0.4), evidence({"clutter": 1}, is_static=is_static)).label == label


@pytest.mark.parametrize(("spec", "verifier"), [(OWN, "on"), (STARTER, "off")])
def test_alerting_on_the_unidentified_is_refused_where_nothing_can_be(spec, verifier):
    with pytest.raises(InputError, match="nothing is unidentified unless the verifier decides"):
        Policy.for_model(spec, AlertOptions(alert_on="unidentified", verifier=verifier))
