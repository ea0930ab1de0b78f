"""Every TensorRT name in the source exists in these bindings."""

import ast
import functools
import inspect

import pytest
import tensorrt as trt

from drone_edge.inference.tensorrt import builder, runtime
from drone_edge.plugins import tensorrt_plugins

# The source's expressions that hold TensorRT objects, and their classes.
HOLDERS = {
    "trt": trt,
    "builder": (trt.Builder, trt.IExprBuilder),
    "config": trt.IBuilderConfig,
    "network": trt.INetworkDefinition,
    "layer": trt.ILayer,
    "parser": trt.OnnxParser,
    "parser.get_error(index)": trt.ParserError,
    "timings": trt.ITimingCache,
    "self._runtime": trt.Runtime,
    "self._engine": trt.ICudaEngine,
    "output": trt.ITensor,
    "self._context": trt.IExecutionContext,
    "trt.get_plugin_registry()": trt.IPluginRegistry,
}


def owners(expression):
    text = ast.unparse(expression)
    if text in HOLDERS:
        return HOLDERS[text] if isinstance(HOLDERS[text], tuple) else [HOLDERS[text]]
    if text.startswith("trt.") and "(" not in text:
        return [functools.reduce(getattr, text.split(".")[1:], trt)]
    return []


@pytest.mark.parametrize("module", [builder, runtime, tensorrt_plugins])
def test_attributes_exist(module):
    source = inspect.getsource(module)
    lines, checked = source.splitlines(), 0
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Attribute) or not (candidates := owners(node.value)):
            continue
        if "TensorRT 10 only" not in lines[node.lineno - 1] or trt.__version__.startswith("10."):
            assert any(hasattr(owner, node.attr) for owner in candidates), ast.unparse(node)
            checked += 1
    assert checked > 10


@pytest.mark.parametrize("subclass", [builder.ProgressLogger, type(runtime.LOGGER)])
def test_callbacks_override_real_methods(subclass):
    (base,) = subclass.__bases__
    assert isinstance(subclass(), base)
    assert all(hasattr(base, name) for name in vars(subclass) if not name.startswith("_"))
