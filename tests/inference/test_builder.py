import numpy as np
import onnx
import pytest

from drone_edge.inference.detector import Detector
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.system import missing_packages
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.model.file import load_model
from drone_edge.model.graph import plugin_nodes
from drone_edge.plugins.head import SizedHead
from drone_edge.synthetic.sky import SkyScene
from tests.support.models import frame_of, quantised
from tests.support.rtx import rtx_plan_bytes


@pytest.mark.parametrize(
    ("is_int8", "precision", "scan"),
    [(False, "fp16", "whole"), (False, "fp32", "verifier"), (True, "int8", "focus"), (True, "fp16", "focus")],
)
def test_plugin_free_graphs_build_with_tensorrt_rtx(tmp_path, is_int8, precision, scan):
    (quantised(load_model()) if is_int8 else load_model()).save(tmp_path / "model.onnx")
    timings = tmp_path / "timings"
    if precision == "fp32":
        timings.write_bytes(b"from some other TensorRT")
    assert rtx_plan_bytes(tmp_path / "model.onnx", (1920, 1080), precision, scan) > 200_000
    assert timings.read_bytes() != b"from some other TensorRT"


def test_the_plugin_graph_names_both_plugins_and_has_no_function_to_hide_them():
    model = load_model()
    sized = SizedHead(model.spec.head, (64, 32), 32, 4)
    graph = DetectorNetwork(model, sized.size, is_paired=True).graph(Variant("fp16", plugins=True))
    onnx.checker.check_model(graph)
    assert not graph.functions
    settings = {"FeatureDiff": "concat", "DetectionNMS": sized.to_json()}
    assert {node.op_type: {a.name: a.s.decode() for a in node.attribute} for node in plugin_nodes(graph)} == {
        name: {"settings": text, "plugin_namespace": "drone_edge", "plugin_version": "1"}
        for name, text in settings.items()
    }


@pytest.mark.gpu
@pytest.mark.timeout(1800)
@pytest.mark.skipif(bool(missing_packages()), reason="TensorRT is not installed")
@pytest.mark.parametrize("is_int8", [False, True])
def test_real_engines_build_with_no_fallback(tmp_path, is_int8):
    model, frame = quantised(load_model()) if is_int8 else load_model(), frame_of(SkyScene((640, 352)).render(6))
    with Detector(model, device="gpu", state_dir=tmp_path) as detector:
        best = detector.detect(frame).rows[0]
    assert detector.fallbacks == []
    assert np.abs(Detector(model, device="cpu").detect(frame).rows - best).max(axis=1).min() < 1
