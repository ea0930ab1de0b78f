import numpy as np
import pytest
from PIL import Image

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.model.file import load_model
from drone_edge.starter.classes import MULTIROTOR
from drone_edge.starter.finetune import gate, request, tuning
from drone_edge.starter.finetune.gate import Score
from drone_edge.starter.finetune.request import FinetuneRequest
from drone_edge.starter.finetune.survey import Survey
from drone_edge.starter.finetune.tuning import finetune
from drone_edge.starter.synthesis.library import Library
from drone_edge.verification.file import load_verifier
from tests.support import scenes


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("drone", "bird", "nothing"):
        scenes.save_video(scenes.arrays(getattr(scenes, name, None), 3, fps=10), folder / f"{name}.mp4", fps=10)
    Image.fromarray(np.zeros((9, 9), np.uint8)).save(folder / "still.png")
    return folder


@pytest.fixture
def hurried(monkeypatch, few_backgrounds):
    monkeypatch.setattr(gate, "GENERATED_FLIGHTS", 2)
    monkeypatch.setattr(tuning, "BLENDS", (0.5,))


@pytest.mark.timeout(600)  # it exports both networks, which takes minutes on a busy machine
def test_a_site_gets_new_weights_that_still_alert_on_its_flights(site, hurried):
    result = finetune(FinetuneRequest([site / "drone.mp4"], [site / "bird.mp4", site / "still.png"], None, 0.02))
    assert result.before.alerted == result.after.alerted == {str(site / "drone.mp4")}
    assert result.model.graph().graph.initializer != load_model().graph().graph.initializer
    assert load_verifier(result.model).digest != load_verifier(load_model()).digest


def test_a_model_that_loses_a_drone_is_refused(site, hurried, monkeypatch):
    blind = type(load_model()).from_graph(load_model().graph(), load_model().spec.model_copy(update={"min_score": 1}))
    monkeypatch.setattr(tuning, "_candidates", lambda *_: [blind])
    with pytest.raises(DroneEdgeError, match=r"refused: it loses the drone in .*drone\.mp4"):
        finetune(FinetuneRequest([site / "drone.mp4"], [], None, 1))


@pytest.mark.parametrize(
    ("after", "fault"),
    [
        (Score(frozenset("ab"), 0, 98), None),
        (Score(frozenset("bc"), 0, 100), "loses the drone in a"),
        (Score(frozenset("a"), 0, 90), "90 generated flights, down from 100"),
        (Score(frozenset("a"), 4, 100), "4 false alerts, up from 3"),
    ],
)
def test_each_way_of_being_worse_is_named(after, fault):
    faults = after.faults(Score(frozenset("a"), 3, 100))
    assert [fault in each for each in faults] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("flights", "background", "message"),
    [
        ([], [], "name drone-free footage"),
        (["drone.mp4"], ["."], "drone.mp4 is in both"),
        (["still.png"], [], "still.png is a still"),
        (["nothing.mp4"], [], "label the drones"),
        ([], ["lost.mp4"], "no such file"),
    ],
)
def test_unusable_footage_is_refused_before_any_training(site, flights, background, message):
    with pytest.raises(InputError, match=message):
        finetune(FinetuneRequest([site / name for name in flights], [site / name for name in background], None, 60))


def test_too_much_footage_is_refused(site, monkeypatch):
    monkeypatch.setattr(request, "MAX_FOOTAGE_MINUTES", 0.08)
    with pytest.raises(InputError, match="the limit is"):
        finetune(FinetuneRequest([site / "drone.mp4"], [site / "bird.mp4"], None, 60))


def test_generated_flights_do_not_depend_on_what_was_drawn_before(few_backgrounds, monkeypatch):
    seen = []
    monkeypatch.setattr(gate, "parallel_map", lambda alerts, *_, seed: [alerts(np.random.default_rng(seed))])
    monkeypatch.setattr(gate, "survey", lambda _, frames: seen.append(next(frames)[0]) or Survey([], 0, 0, 0))
    library = Library([], np.random.default_rng(0))
    for _ in range(3):
        gate.count_generated_alerts(load_model(), library)
        library.sprite(MULTIROTOR, False, np.random.default_rng(len(seen)))
    assert len({frame.image.data.tobytes() for frame in seen}) == 1
