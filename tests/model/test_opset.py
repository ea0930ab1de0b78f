import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from drone_edge.core.errors import InputError
from drone_edge.inference.detector import Detector
from drone_edge.model import opset
from drone_edge.model.file import STARTER, load_model
from drone_edge.model.opset import LoweringError, compare_outputs, lower_opset, run_on_noise
from tests.support.models import frame_of
from tests.support.opsets import GROUP_NORM, restamp, small_yolo, versions

# Opset 99 stands for one that neither onnx nor ONNX Runtime knows yet.
NEWER = [(21, 10), (22, 10), (17, 11), (23, 11), (25, 13), (99, 99)]
OLD_RUNTIME = onnxruntime.__version__.startswith("1.20.")


@pytest.fixture
def load(tmp_path):
    def save_and_load(graph, **options):
        (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
        return load_model(tmp_path / "m.onnx", **options)

    return save_and_load


def outputs(model):
    boxes, scores, *_ = run_on_noise(model.graph(), model.spec)
    assert scores.std() > 0
    return np.concatenate([boxes, scores], axis=1)


@pytest.mark.parametrize(("version", "ir_version"), NEWER)
def test_a_new_yolo_detects_the_same_as_an_old_one(load, version, ir_version):
    frame = frame_of(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    old, new = load(small_yolo(17, 8)), load(small_yolo(version, ir_version), for_jetson=True)
    assert versions(new.graph()) == ({min(version, 20)}, 10)
    onnx.checker.check_model(new.data, full_check=True)
    with Detector(old, device="cpu") as first, Detector(new, device="cpu") as second:
        expected, found = first.detect(frame), second.detect(frame)
    assert len(expected) > 3
    np.testing.assert_array_equal(found.boxes, expected.boxes)
    np.testing.assert_array_equal(found.scores, expected.scores)


@pytest.mark.parametrize(("version", "ir_version"), [(22, 10), (25, 13)])
def test_a_new_model_file_keeps_its_function_and_results_and_is_lowered_once(load, version, ir_version):
    starter = load_model()
    model = load(restamp(starter.graph(), version, ir_version), for_jetson=True)
    assert versions(model.graph()) == ({20}, 10)
    assert (model.spec, [function.name for function in model.graph().functions]) == (starter.spec, ["FeatureDiff"])
    np.testing.assert_allclose(outputs(model), outputs(starter), atol=1e-5)
    assert load(model.graph()).digest == model.digest


def test_a_file_that_a_jetson_reads_keeps_its_bytes(load):
    assert load_model(for_jetson=True).data == STARTER.read_bytes()
    newest = restamp(load_model().graph(), 20, 10)
    assert load(newest).data == newest.SerializeToString()


def test_the_result_has_the_nodes_that_onnxs_converter_gives():
    converted = onnx.version_converter.convert_version(small_yolo(22, 10), 20)
    assert list(lower_opset(small_yolo(22, 10)).graph.node) == list(converted.graph.node)


QUANTISED = "q = QuantizeLinear <%s> (x, step, zero)  y = DequantizeLinear <%s> (q, step, zero)"
BRANCHES = """yes = Constant <value = bool {1}> ()
y = If (yes) <then_branch = a () => (float[1, 3, 64, 64] t) { %s }, else_branch = b () => (float[1, 3, 64, 64] e) {
    e = Neg (x) }>"""
POOL = "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1> (x)"


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("y = Swish <alpha = 1.0> (x)", "s = Sigmoid (x)  y = Mul (x, s)"),
        ('y = Cast <to = 1, round_mode = "up"> (x)', "y = Identity (x)"),
        (
            QUANTISED % ("block_size = 0, output_dtype = 3, precision = 0", "block_size = 0"),
            QUANTISED % ("axis = 1", "axis = 1"),
        ),
        (BRANCHES % "t = Swish (x)", "s = Sigmoid (x)  y = Mul (x, s)"),
        (POOL, POOL),
    ],
    ids=["Swish", "Cast", "QDQ", "If", "MaxPool"],
)
def test_newer_forms_become_older_ones(load, new, old):
    lowered = load(small_yolo(24, 12, new), for_jetson=True)
    np.testing.assert_allclose(outputs(lowered), outputs(load(small_yolo(19, 9, old))), atol=1e-5)


def test_an_unused_new_domain_is_dropped(load):
    graph = small_yolo(22, 10)
    graph.opset_import.append(helper.make_opsetid("ai.onnx.ml", 5))
    assert [item.domain for item in load(graph).graph().opset_import] == [""]


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("y = RMSNormalization (x, step)", "the operator RMSNormalization is newer"),
        (BRANCHES % "t = Swish <alpha = 2.0> (x)", "the operator Swish is newer"),
        (GROUP_NORM, "GroupNormalization scales each channel"),
        (POOL.replace("3, 3", "2, 2").replace("<", "<strides = [2, 2], "), "MaxPool with ceil_mode"),
        (QUANTISED % ("block_size = 2", "axis = 1"), "the attribute block_size of QuantizeLinear"),
        ("q = QuantizeLinear <output_dtype = 3> (x, step)  y = DequantizeLinear (q, step)", "output_dtype of Quant"),
        ("n = Cast <to = 22> (x)  y = Cast <to = 1> (n)", "Cast"),
        ("y = Relu <unheard_of = 1> (x)", "unheard_of for operator Relu"),
    ],
    ids=["operator", "nested", "meaning", "pooling", "attribute", "type attribute", "type", "unknown attribute"],
)
def test_what_cannot_be_lowered_is_refused_by_name(load, layer, cause):
    with pytest.raises(InputError, match=f"cannot be lowered.*{cause}.*again with opset 20"):
        load(small_yolo(24, 12, layer), for_jetson=True)


def test_what_cannot_be_lowered_is_still_used_where_it_runs(load, caplog):
    model = load(small_yolo(21, 10, GROUP_NORM))
    assert versions(model.graph()) == ({21}, 10)
    assert outputs(model).shape == (1, 5, 64)
    assert "runs on this machine's CPU, but a Jetson" in caplog.text
    with pytest.raises(InputError, match="GroupNormalization"):
        load(small_yolo(99, 10, GROUP_NORM))


def test_a_lowering_that_changes_the_outputs_is_refused(load, monkeypatch):
    monkeypatch.setitem(opset._NEW_ATTRIBUTES, "LeakyRelu", {"alpha": None})  # a wrong rule
    with pytest.raises(InputError, match="its output boxes changes"):
        load(small_yolo(21, 10, "n = Neg (x)  y = LeakyRelu <alpha = 0.5> (n)"), for_jetson=True)


def test_a_lowering_that_no_longer_runs_is_refused(load):
    model = load(small_yolo(17, 8))
    with pytest.raises(LoweringError, match="no longer runs"):
        compare_outputs(model.graph(), restamp(model.graph(), 99, 99), model.spec)


@pytest.mark.parametrize(("version", "is_compared"), [(21, True), (22, not OLD_RUNTIME), (99, False)])
def test_a_lowering_that_could_not_be_compared_is_reported(load, caplog, version, is_compared):
    load(small_yolo(version, 10))
    assert ("cannot run the original" in caplog.text) != is_compared
