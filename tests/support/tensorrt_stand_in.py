"""A stand-in for TensorRT's builder and runtime: the "plan" is the graph, and ONNX Runtime runs it.

STAND_IN_FAULTS maps part of a variant's name to `crash`, `error` or `garbage`. Run as a script, this is the builder.
"""

import ctypes
import functools
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.tensorrt import child, loader
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.model.graph import define_feature_diff, plugin_nodes, refill
from drone_edge.plugins import nvrtc
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.head import SizedHead
from tests.support import host_cuda


def build_plan(graph, variant, timing_cache):
    faults = json.loads(os.environ.get("STAND_IN_FAULTS", "{}"))
    fault = next((fault for name, fault in faults.items() if name in str(variant)), None)
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "error":
        raise DroneEdgeError("no implementation for a layer")
    if fault == "garbage":
        weights = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
        weights.raw_data = bytes(len(weights.raw_data))
    return graph.SerializeToString()


class Engine:
    def __init__(self, plan, gpus):
        self._keeper = type(gpus[-1])()  # the engine outlives the back end that loaded it
        self._gpus, self._nms, model = gpus, None, onnx.load_from_string(plan)
        graph, extra = model.graph, {}
        for node in plugin_nodes(model):
            settings = onnx.helper.get_node_attr_value(node, "settings").decode()
            refill(node.attribute, [onnx.helper.make_attribute("settings", settings)])
            if node.op_type == "DetectionNMS":
                sized, self._nms_tensors = SizedHead.from_json(settings), (list(node.input), list(node.output))
                self._nms, self._workspace = (
                    DetectionNmsKernel(sized, np.float32),
                    self._keeper.allocate(workspace_bytes(sized)),
                )
                extra = {t.name: _shape(t) for t in (graph.input.pop(), graph.output.pop(), graph.output.pop())}
                graph.node.remove(node)
        define_feature_diff(model)
        self._session = open_session(model.SerializeToString())
        self._inputs = {tensor.name: _shape(tensor) for tensor in graph.input}
        self._outputs = [tensor.name for tensor in graph.output]
        blank = self._session.run(None, {name: np.zeros(shape, np.float32) for name, shape in self._inputs.items()})
        self.shapes = self._inputs | extra | {name: out.shape for name, out in zip(self._outputs, blank, strict=True)}
        self._host = {name: self._keeper.host_array(shape, np.float32) for name, shape in self.shapes.items()}
        self._network = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
            functools.partial(_run_network, self._session, self._host, list(self._inputs), self._outputs)
        )
        self._keeper.wait()

    def run(self, addresses, stream):
        """Nothing here waits, so a real GPU can record it."""
        gpu = next(gpu for gpu in reversed(self._gpus) if gpu.stream == stream)
        for name in self._inputs:
            gpu.download(self._host[name], addresses[name])
        if isinstance(gpu, host_cuda.HostGpu):
            host_cuda.queue(stream, functools.partial(self._network, None))
        else:  # not through cuda-bindings, whose wrapper for the function lasts for one call
            assert not ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream), self._network, None)
        for name in self._outputs:
            gpu.upload(addresses[name], self._host[name])
        if self._nms:
            self._nms.launch(
                *([addresses[name] for name in names] for names in self._nms_tensors), self._workspace, stream
            )


def _run_network(session, host, inputs, outputs, _):
    for name, array in zip(outputs, session.run(None, {name: host[name] for name in inputs}), strict=True):
        host[name][:] = array


def _shape(tensor):
    return tuple(side.dim_value for side in tensor.type.tensor_type.shape.dim)


def install(monkeypatch, make_gpu, version="10.3.0"):
    """Replace TensorRT with the stand-in. Return a list that gains each GPU that the product opens."""
    gpus = []

    def open_gpu():
        gpus.append(make_gpu())
        return gpus[-1]

    runtime = SimpleNamespace(TensorRtEngine=lambda plan, plugins: Engine(plan, gpus))
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__=version))
    monkeypatch.setitem(sys.modules, "drone_edge.inference.tensorrt.runtime", runtime)
    monkeypatch.setitem(sys.modules, "drone_edge.inference.tensorrt.builder", SimpleNamespace(build_plan=build_plan))
    monkeypatch.setattr(loader, "CHILD", [sys.executable, "-m", __name__, make_gpu.__name__])
    monkeypatch.setattr(loader, "_uploader", functools.cache(loader._uploader.__wrapped__))
    if make_gpu is host_cuda.HostGpu:
        monkeypatch.setattr(nvrtc, "load", host_cuda.load)
    monkeypatch.chdir(Path(__file__).parents[2])
    for module in (loader, child):
        monkeypatch.setattr(module, "Gpu", open_gpu)
    return gpus


if __name__ == "__main__":
    install(pytest.MonkeyPatch(), host_cuda.HostGpu if sys.argv[1] == "HostGpu" else Gpu)
    child.main(Path(sys.argv[2]))
