"""Drive the plugins as TensorRT does, with its real types."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import tensorrt as trt

from drone_edge.plugins.detection_nms import detection_nms, workspace_bytes
from drone_edge.plugins.feature_diff import feature_diff
from drone_edge.plugins.head import Head, Level, Limits, SizedHead
from drone_edge.plugins.tensorrt_plugins import PluginCreator
from tests.support.device import from_device, nms_on_device, poisoned, to_device

SIZED = SizedHead(Head("deltas", (Level(8, ((-8, -8, 16, 16),)),), max_detections=50), (160, 80), 200, 2)
SETTINGS = {"FeatureDiff": "concat", "DetectionNMS": SIZED.to_json()}
F32, F16, I32, I8 = trt.DataType.FLOAT, trt.DataType.HALF, trt.DataType.INT32, trt.DataType.INT8
REQUIRED = """get_capability_interface clone attach_to_context get_output_data_types get_output_shapes enqueue
supports_format_combination configure_plugin on_shape_change set_tactic get_fields_to_serialize""".split()  # noqa: SIM905


def owned(plugin):
    """TensorRT takes over every plugin that it is handed. Version 10.3 crashes if Python frees one instead."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))
    return plugin


def parse(name, settings):
    """As the ONNX parser passes a string attribute."""
    text = np.frombuffer(settings.encode() + b"\0", np.int8)
    field = trt.PluginField("settings", text, trt.PluginFieldType.CHAR)
    return owned(
        PluginCreator(name).create_plugin("layer", trt.PluginFieldCollection([field]), trt.TensorRTPhase.BUILD)
    )


def reload(plugin):
    """As a stored plan is loaded and given an execution context."""
    built = owned(plugin.clone())
    loaded = PluginCreator(built.plugin_name).create_plugin(
        "layer", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME
    )
    return owned(owned(loaded).attach_to_context(None))


def described(dtype, shape=(1,), layout=trt.TensorFormat.LINEAR):
    tensor = trt.PluginTensorDesc()
    tensor.type, tensor.dims, tensor.format = dtype, trt.Dims(shape), layout
    return tensor


def accepts(plugin, types, layout=trt.TensorFormat.LINEAR):
    tensors = [trt.DynamicPluginTensorDesc() for _ in types]
    for tensor, dtype in zip(tensors, types, strict=True):
        tensor.desc = described(dtype, layout=layout)
    inputs = len(types) - plugin.num_outputs
    return all(plugin.supports_format_combination(position, tensors, inputs) for position in range(len(types)))


@pytest.mark.parametrize("name", SETTINGS)
def test_plugin_defines_every_required_method_and_survives_a_plan(name):
    plugin = reload(parse(name, SETTINGS[name]))
    assert (plugin.plugin_name, plugin.plugin_version, plugin.plugin_namespace) == (name, "1", "drone_edge")
    assert plugin.settings == SETTINGS[name]
    assert [field.name for field in PluginCreator(name).field_names] == ["settings"]
    for method in REQUIRED:
        assert getattr(plugin, method).__module__ == "drone_edge.plugins.tensorrt_plugins"


def test_types():
    diff, nms = (parse(*pair) for pair in SETTINGS.items())
    assert diff.get_output_data_types([F16, F16]) == [F16]
    assert nms.get_output_data_types([F16, F16, F32]) == [F32, I32]
    assert accepts(diff, [F16] * 3)
    assert accepts(nms, [F16, F16, F32, F32, I32])
    assert not accepts(diff, [F16, F32, F16])
    assert not accepts(diff, [I8] * 3)
    assert not accepts(diff, [F16] * 3, trt.TensorFormat.HWC8)
    assert not accepts(nms, [F16, F16, F16, F32, I32])


def test_shapes(monkeypatch):
    """Only a live builder can make dimension expressions, so plain numbers stand in."""
    assert len(trt.DimsExprs(trt.DimsExprs(4))) == 4
    monkeypatch.setattr(trt, "DimsExprs", lambda like: [None] * like if isinstance(like, int) else list(like))
    builder = SimpleNamespace(constant=int, operation=lambda op, a, b: {trt.DimensionOperation.PROD: a * b}[op])
    assert parse("FeatureDiff", "concat").get_output_shapes([[1, 8, 5, 6]] * 2, [], builder) == [[1, 16, 5, 6]]
    assert parse("FeatureDiff", "mean").get_output_shapes([[1, 8, 5, 6]] * 2, [], builder) == [[1, 8, 5, 6]]
    assert parse("DetectionNMS", SIZED.to_json()).get_output_shapes([], [], builder) == [[50, 6], [2]]


@pytest.mark.parametrize(("dtype", "mode"), [(F32, "concat"), (F16, "mean")])
def test_feature_diff_enqueue(gpu, dtype, mode):
    now, earlier = np.random.default_rng(0).normal(size=(2, 1, 8, 5, 6)).astype(trt.nptype(dtype))
    expected = feature_diff(now, earlier, mean=mode == "mean")
    inputs, out = [to_device(gpu, now), to_device(gpu, earlier)], poisoned(gpu, expected.nbytes)
    reload(parse("FeatureDiff", mode)).enqueue([described(dtype, now.shape)] * 2, [], inputs, [out], 0, gpu.stream)
    np.testing.assert_array_equal(from_device(gpu, out, expected.shape, expected.dtype), expected)


def test_detection_nms_enqueue(gpu):
    rng = np.random.default_rng(0)
    arguments = (
        rng.normal(0, 0.3, (4, 200)).astype(np.float16),
        rng.random((2, 200)).astype(np.float16),
        Limits(0.7),
        SIZED,
    )
    plugin = reload(parse("DetectionNMS", SIZED.to_json()))
    assert plugin.get_workspace_size([], []) == workspace_bytes(SIZED)
    rows, _ = nms_on_device(gpu, *arguments, launch=lambda *rest: plugin.enqueue([described(F16)], [], *rest))
    assert len(rows) > 20
    np.testing.assert_allclose(rows, detection_nms(*arguments)[0], atol=1e-4)
