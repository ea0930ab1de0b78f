"""Register the plugins with TensorRT's real registry, and call them from C++ through the real bindings."""

import ctypes
import gc
import subprocess
from ctypes import c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import tensorrt as trt

from drone_edge.plugins.detection_nms import detection_nms, workspace_bytes
from drone_edge.plugins.feature_diff import feature_diff
from drone_edge.plugins.head import Limits
from drone_edge.plugins.tensorrt_plugins import PLUGINS, PluginCreator, register
from tests.plugins.with_bindings.check_plugins import F16, F32, I8, I32, SETTINGS, SIZED
from tests.support.device import from_device, nms_on_device, poisoned, to_device
from tests.support.tensorrt_bindings import LEAN_RUNTIME

FEATURES = (1, 8, 5, 6)
NMS_INPUTS = [(F16, (1, 4, 200)), (F16, (1, 2, 200)), (F32, (4,))]


class Pointer(c_void_p):
    """As a result, a subclass is not turned into an `int`, which ctypes would pass back as 32 bits."""


class Tensor(ctypes.Structure):
    _fields_ = (("rank", c_int), ("sides", c_int64 * 8), ("type", c_int), ("format", c_int), ("scale", c_float))


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Its calls release the GIL, as TensorRT's builder and `execute_async_v3` do."""
    register()
    gc.collect()  # only `register` itself keeps the creators alive
    target = tmp_path_factory.mktemp("driver") / "driver.so"
    source = Path(__file__).with_name("driver.cpp")
    subprocess.run(["g++", "-std=c++17", "-shared", "-fPIC", source, LEAN_RUNTIME, "-o", target], check=True)
    library = ctypes.CDLL(target)
    for name in ("find_creator", "parse", "clone_plugin", "attach", "reload"):
        getattr(library, name).restype = Pointer
    library.workspace_size.restype = c_size_t
    return library


@pytest.fixture(scope="module", autouse=True)
def deleted():
    """The plugins that C++ has deleted.

    Python never frees them, as the bindings keep a reference each time that a capability is asked for. So this uses
    their `destroy` hook, which they look for only once in each class.
    """
    plugins = []
    with pytest.MonkeyPatch.context() as patch:
        for plugin_class in PLUGINS.values():
            patch.setattr(plugin_class, "destroy", lambda plugin: plugins.append(plugin))
        yield plugins


def parse(driver, name, settings):
    creator = driver.find_creator(name.encode(), b"1", b"drone_edge")
    assert creator
    return driver.parse(creator, settings.encode())


def layer(driver, plugin, inputs):
    """Return the driver's arguments for a layer with these inputs, and with the outputs that the plugin asks for."""
    outputs = driver.output_count(plugin)
    tensors = (Tensor * (len(inputs) + outputs))(*(Tensor(len(shape), shape, int(dtype)) for dtype, shape in inputs))
    assert driver.infer_outputs(plugin, tensors, len(inputs), outputs) == 0
    return tensors, len(inputs), outputs


def build_and_load(driver, name, settings, inputs):
    """Return the layer and its plugin in an execution context. Each earlier plugin has been deleted by then."""
    parsed = parse(driver, name, settings)
    built = driver.clone_plugin(parsed)
    driver.destroy(parsed)
    arguments = layer(driver, built, inputs)
    assert (driver.configure(built, *arguments), driver.tactic_count(built)) == (0, 0)
    loaded = driver.reload(built)
    assert loaded
    attached = driver.attach(loaded)
    driver.destroy(loaded)
    gc.collect()
    return attached, arguments


def execute(driver, plugin, arguments, memory, workspace, stream):
    pointers = (c_void_p * len(memory))(*memory)
    assert driver.execute(plugin, *arguments, pointers, c_void_p(workspace), c_void_p(stream)) == 0


@pytest.mark.parametrize("name", PLUGINS)
def test_the_registry_finds_a_creator_only_by_its_whole_key(driver, name):
    registry = trt.get_plugin_registry()
    assert registry.get_creator(name, "1", "drone_edge") in register()
    assert registry.get_creator(name, "1", "drone_edge").name == name
    assert not driver.find_creator(name.encode(), b"2", b"drone_edge")
    assert not driver.find_creator(name.encode(), b"1", b"")
    assert not registry.register_creator(PluginCreator(name), "drone_edge")


def test_a_refused_registration_is_an_error(driver):
    with pytest.raises(RuntimeError, match="refused to register FeatureDiff"):
        register.__wrapped__()


@pytest.mark.parametrize(
    ("name", "settings", "inputs", "outputs", "workspace"),
    [
        ("FeatureDiff", "concat", [(F16, FEATURES)] * 2, [(F16, (1, 16, 5, 6))], 0),
        ("FeatureDiff", "mean", [(F32, FEATURES)] * 2, [(F32, FEATURES)], 0),
        ("DetectionNMS", SIZED.to_json(), NMS_INPUTS, [(F32, (50, 6)), (I32, (2,))], workspace_bytes(SIZED)),
    ],
    ids=["concat", "mean", "nms"],
)
def test_shapes_formats_and_workspace(driver, name, settings, inputs, outputs, workspace):
    plugin = parse(driver, name, settings)
    tensors, *_ = arguments = layer(driver, plugin, inputs)
    assert [(trt.DataType(item.type), tuple(item.sides[: item.rank])) for item in tensors] == inputs + outputs
    assert driver.workspace_size(plugin, *arguments) == workspace
    assert driver.accepted_count(plugin, *arguments) == len(tensors)
    for position, tensor in reversed(list(enumerate(tensors))):
        tensor.format = int(trt.TensorFormat.HWC8)
        assert driver.accepted_count(plugin, *arguments) == position
        tensor.format, tensor.type = int(trt.TensorFormat.LINEAR), int(I8)
        assert driver.accepted_count(plugin, *arguments) == position
    driver.destroy(plugin)


@pytest.mark.parametrize(("name", "inputs"), [("FeatureDiff", [(F32, FEATURES)] * 2), ("DetectionNMS", NMS_INPUTS)])
def test_settings_survive_a_plan_and_each_plugin_is_deleted_once(driver, deleted, name, inputs):
    deleted.clear()
    plugin, _ = build_and_load(driver, name, SETTINGS[name], inputs)
    assert len(deleted) == 3
    driver.destroy(plugin)
    assert len(set(map(id, deleted))) == 4
    assert [plugin.settings for plugin in deleted] == [SETTINGS[name]] * 4


@pytest.mark.parametrize("name", PLUGINS)
def test_bad_settings_give_no_plugin_and_no_crash(driver, name):
    assert not parse(driver, name, "nonsense")
    gc.collect()
    assert parse(driver, name, SETTINGS[name])


def test_feature_diff_runs_after_reloading(driver, gpu):
    now, earlier = np.random.default_rng(0).normal(size=(2, *FEATURES)).astype(np.float32)
    expected = feature_diff(now, earlier, mean=False)
    plugin, arguments = build_and_load(driver, "FeatureDiff", "concat", [(F32, FEATURES)] * 2)
    memory = [to_device(gpu, now), to_device(gpu, earlier), poisoned(gpu, expected.nbytes)]
    execute(driver, plugin, arguments, memory, 0, gpu.stream)
    np.testing.assert_array_equal(from_device(gpu, memory[2], expected.shape, expected.dtype), expected)
    driver.destroy(plugin)


def test_detection_nms_runs_after_reloading(driver, gpu):
    rng = np.random.default_rng(0)
    heads = rng.normal(0, 0.3, (4, 200)).astype(np.float16), rng.random((2, 200)).astype(np.float16)
    plugin, arguments = build_and_load(driver, "DetectionNMS", SIZED.to_json(), NMS_INPUTS)

    def launch(inputs, outputs, workspace, stream):
        execute(driver, plugin, arguments, [*inputs, *outputs], workspace, stream)

    rows, _ = nms_on_device(gpu, *heads, Limits(0.7), SIZED, launch=launch)
    assert len(rows) > 20
    np.testing.assert_allclose(rows, detection_nms(*heads, Limits(0.7), SIZED)[0], atol=1e-4)
    driver.destroy(plugin)
