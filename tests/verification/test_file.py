import onnx
import pytest

from drone_edge.core.errors import InputError
from drone_edge.model.file import Model, load_model
from drone_edge.pipeline import Pipeline
from drone_edge.verification.file import Thresholds, VerifierFile, load_verifier
from tests.support.scenes import drone, film

SHIPPED = load_verifier(load_model())


def never_alerting():
    spec = SHIPPED.spec.model_copy(update={"medium": Thresholds(alert=99, veto=0)})
    return VerifierFile.from_graph(onnx.load_from_string(SHIPPED.data), spec).embedded_in(load_model())


def count_alerts(pipeline):
    return sum(len(pipeline.process_frame(frame).alerts) for frame in film(drone, 1.5, fps=10))


def test_a_model_file_brings_its_own_verifier(tmp_path):
    never_alerting().save(tmp_path / "site.onnx")
    assert (count_alerts(Pipeline()), count_alerts(Pipeline(tmp_path / "site.onnx"))) == (1, 0)


def test_a_reload_changes_the_verifier_with_the_model():
    pipeline = Pipeline(never_alerting())
    pipeline.adopt_model(Pipeline())
    assert count_alerts(pipeline) == 1


@pytest.mark.parametrize("text", ["not Base64", "AAAA"])
def test_a_damaged_verifier_is_refused(text):
    graph = load_model().graph()
    graph.metadata_props.add(key="drone_edge.verifier", value=text)
    with pytest.raises(InputError, match="verifier is not an ONNX file"):
        Pipeline(Model.from_graph(graph, load_model().spec))


def test_a_verifier_of_a_later_format_or_with_other_tensors_is_refused():
    later = SHIPPED.spec.model_copy(update={"format_version": 2})
    with pytest.raises(InputError, match="format_version"):
        Pipeline(VerifierFile.from_graph(onnx.load_from_string(SHIPPED.data), later).embedded_in(load_model()))
    with pytest.raises(InputError, match="has the tensors"):
        Pipeline(VerifierFile.from_graph(load_model().graph(), SHIPPED.spec).embedded_in(load_model()))
