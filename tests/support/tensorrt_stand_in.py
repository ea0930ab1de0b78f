"""A stand-in for the `tensorrt` module, under our own builder and runtime. The plan is the graph; ONNX Runtime runs it.

STAND_IN_FAULTS maps part of a variant's name to `crash`, `error`, `garbage`, `slow`, or a path to wait for.
Each build adds its variant's name to the file `builds`, beside the timing cache. Run as a script, this is the builder.
"""

import ctypes
import functools
import importlib
import json
import os
import signal
import sys
import threading
import time
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import pytest

import drone_edge.verification.network  # noqa: F401 - so that `install` finds every user of `Gpu`
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.tensorrt import build_process, child, selftest, system, uploads, worker  # noqa: F401
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.model.graph import define_feature_diff, plugin_nodes, refill
from drone_edge.plugins import PLUGIN_NAMESPACE, nvrtc
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.head import SizedHead
from tests.support import host_cuda

_USERS = ("inference.tensorrt.runtime", "inference.tensorrt.builder", "plugins.tensorrt_plugins")
ERROR, INFO = "error", "info"


class Names:
    """An enum in which every name exists."""

    def __getattr__(self, name):
        return name.lower()


class Base:
    Severity = Names()

    def __init__(self, *_):
        pass


def fault_of(name):
    faults = json.loads(os.environ.get("STAND_IN_FAULTS", "{}"))
    return next((fault for part, fault in faults.items() if part in name), None)


class Network:
    def __init__(self, flags):
        self.is_strongly_typed, self.model, self.layers = bool(flags), None, []

    num_layers = property(lambda self: len(self.layers))

    def get_layer(self, index):
        return self.layers[index]


class Layer:
    def __init__(self, node):
        self.type = "plugin_v3" if node.domain == PLUGIN_NAMESPACE else node.op_type
        self.output, self.precision = SimpleNamespace(name=node.output[0], dtype=np.float32), None

    def get_output(self, _):
        return self.output

    def set_output_type(self, _, dtype):
        self.output.dtype = dtype


class Parser:
    def __init__(self, network, _):
        self._network = network

    def parse(self, data):
        model = self._network.model = onnx.load_from_string(data)
        self._network.layers = list(map(Layer, model.graph.node))
        return True


class Config(SimpleNamespace):
    def __init__(self):
        super().__init__(flags=set())

    def set_flag(self, flag):
        self.flags.add(flag)

    def create_timing_cache(self, data):
        return SimpleNamespace(serialize=lambda: data + b".")

    def set_memory_pool_limit(self, *_):
        return True

    set_timing_cache = set_memory_pool_limit


class Builder:
    def __init__(self, logger):
        self._logger = logger

    create_network = Network
    create_builder_config = Config

    def build_serialized_network(self, network, config):
        model = network.model
        has_halves = any(tensor.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.input)
        assert network.is_strongly_typed or "fp16" in config.flags or not has_halves, "TensorRT refuses this"
        is_int8 = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        precision = "+".join(["INT8"] * is_int8 + ["FP16"] * has_halves) or "FP32"
        name = f"{precision} {'with' if plugin_nodes(model) else 'without'} plugins"
        name = "verifier" if model.graph.input[0].name == "crops" else name
        if len(sys.argv) > 2:
            with Path(sys.argv[2]).with_name("builds").open("a") as builds:
                builds.write(f"{name}\n")
        self._logger.log(INFO, f"building {name}")
        fault = fault_of(name)
        while fault and fault.startswith("/") and not Path(fault).exists():
            time.sleep(0.05)
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "error":
            self._logger.log(ERROR, "no implementation for a layer")
            return None
        if fault == "garbage":
            for kernel in (tensor for tensor in model.graph.initializer if len(tensor.dims) == 4):
                kernel.raw_data = bytes(len(kernel.raw_data))
        model.doc_string = name
        return model.SerializeToString()


class Engine:
    """It is its own execution context."""

    clock_s = 0.0  # each inference adds its pretended time
    busy_s = 0.0  # and its real time

    def __init__(self, plan, gpus, creators):
        self._keeper, self._gpus, self._nms, self._addresses = type(gpus[-1])(), gpus, None, {}
        model = onnx.load_from_string(plan)
        graph, self._tensors = model.graph, {}
        self._run_s = 0.002 if fault_of(model.doc_string) == "slow" else 0.001
        types = {tensor.name: _dtype(tensor) for tensor in graph.output}
        for node in plugin_nodes(model):
            assert node.op_type in creators, "the plugins must be registered first"
            settings = onnx.helper.get_node_attr_value(node, "settings").decode()
            refill(node.attribute, [onnx.helper.make_attribute("settings", settings)])
            if node.op_type == "DetectionNMS":
                sized, self._nms_tensors = SizedHead.from_json(settings), (list(node.input), list(node.output))
                self._nms = DetectionNmsKernel(sized, types[node.input[0]])
                self._workspace = self._keeper.allocate(workspace_bytes(sized))
                for tensor in (graph.input.pop(), graph.output.pop(), graph.output.pop()):
                    self._tensors[tensor.name] = np.zeros(_shape(tensor), _dtype(tensor))
                graph.node.remove(node)
        define_feature_diff(model)
        session = open_session(model.SerializeToString())
        inputs = {tensor.name: np.zeros(_shape(tensor), _dtype(tensor)) for tensor in graph.input}
        self._inputs, self._outputs = list(inputs), [tensor.name for tensor in graph.output]
        self._tensors |= inputs | dict(zip(self._outputs, session.run(None, inputs), strict=True))
        self.num_io_tensors = len(self._tensors)
        self._host = {name: self._keeper.host_array(array.shape, array.dtype) for name, array in self._tensors.items()}
        run = functools.partial(_run_network, session, self._host, self._inputs, self._outputs, self._run_s)
        self._network = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run)
        self._keeper.wait()

    def create_execution_context(self):
        return self

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return self._tensors[name].shape

    def get_tensor_dtype(self, name):
        return self._tensors[name].dtype

    def set_tensor_address(self, name, address):
        assert name not in self._addresses, "a CUDA graph may hold the old address"
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        """Nothing here waits, so a real GPU can record it."""
        gpu = next(gpu for gpu in reversed(self._gpus) if gpu.stream == stream)
        for name in self._inputs:
            gpu.download(self._host[name], self._addresses[name])
        if isinstance(gpu, host_cuda.HostGpu):
            host_cuda.queue(stream, functools.partial(self._network, None))
        else:  # not through cuda-bindings, whose wrapper for the function lasts for one call
            assert not ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream), self._network, None)
        for name in self._outputs:
            gpu.upload(self._addresses[name], self._host[name])
        if self._nms:
            addresses = ([self._addresses[name] for name in names] for names in self._nms_tensors)
            self._nms.launch(*addresses, self._workspace, stream)
        return True


def _run_network(session, host, inputs, outputs, run_s, _):
    Engine.clock_s += run_s
    started_s = time.perf_counter()
    for name, array in zip(outputs, session.run(None, {name: host[name] for name in inputs}), strict=True):
        host[name][:] = array
    Engine.busy_s += time.perf_counter() - started_s


def _shape(tensor):
    return tuple(side.dim_value for side in tensor.type.tensor_type.shape.dim)


def _dtype(tensor):
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type)


def make_module(version, gpus):
    creators = set()

    class Runtime:
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, plan):
            if module.failing_loads:
                module.failing_loads -= 1
                self._logger.log(ERROR, "out of memory")
                return None
            return Engine(plan, gpus, creators)

    module = ModuleType("tensorrt")
    bases = "ILogger IProgressMonitor IPluginV3 IPluginV3OneCore IPluginV3OneBuild IPluginV3OneRuntime"
    enums = "BuilderFlag DataType LayerType MemoryPoolType PluginFieldType"
    registry = SimpleNamespace(register_creator=lambda creator, _: creators.add(creator.name) or True)
    vars(module).update(
        {name: type(name, (Base,), {}) for name in f"{bases} IPluginCreatorV3One".split()},
        **dict.fromkeys(enums.split(), Names()),
        __spec__=ModuleSpec("tensorrt", None),
        __version__=version,
        failing_loads=0,
        Runtime=Runtime,
        Builder=Builder,
        OnnxParser=Parser,
        NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=1),
        PluginField=Base,
        PluginFieldCollection=list,
        PluginFieldCollection_=list,
        get_plugin_registry=lambda: registry,
        float32=np.float32,
        nptype=np.dtype,
    )
    return module


class SerialGpu(Gpu):
    """A GPU that one thread uses at a time.

    Under compute-sanitizer, an allocation waits for a running graph while it holds the GIL, which `_run_network` needs.
    """

    _lock = threading.RLock()

    def __enter__(self):
        self._lock.acquire()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._lock.release()


class GuardedGpu(Gpu):
    """Allocates and frees only between the workers' batches.

    pycuda keeps the GIL in those calls. The driver may wait in them for the stand-in's network, which needs the GIL.
    """

    _lock = threading.RLock()

    def __enter__(self):
        if threading.current_thread().name == "GPU worker":
            self._lock.acquire()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        if threading.current_thread().name == "GPU worker":
            self._lock.release()

    def allocate(self, *arguments):
        with self._lock:
            return super().allocate(*arguments)

    def host_array(self, *arguments):
        with self._lock:
            return super().host_array(*arguments)

    def close(self):
        with self._lock:
            super().close()


def install(monkeypatch, make_gpu, version="10.16.1", faults=None):
    """Replace TensorRT with the stand-in. Return a list that gains each GPU that the product opens."""
    gpus = []
    if make_gpu is Gpu:
        make_gpu = SerialGpu if os.environ.get("UNDER_SANITIZER") else GuardedGpu

    def open_gpu():
        gpus.append(gpu := make_gpu())
        return gpu

    open_gpu.is_stand_in = True
    if faults is not None:
        monkeypatch.setenv("STAND_IN_FAULTS", json.dumps(faults))
    monkeypatch.setitem(sys.modules, "tensorrt", make_module(version, gpus))
    for name in (f"drone_edge.{user}" for user in _USERS):  # imported again, on this stand-in
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]
        importlib.import_module(name)
    monkeypatch.setattr(system, "missing_packages", list)
    monkeypatch.setattr(build_process, "CHILD", [sys.executable, "-m", __name__, f"{make_gpu.__name__} {version}"])
    monkeypatch.setattr(uploads, "_create_uploader", functools.cache(uploads._create_uploader.__wrapped__))
    if make_gpu is host_cuda.HostGpu:
        monkeypatch.setattr(nvrtc, "load", host_cuda.load)
    monkeypatch.chdir(Path(__file__).parents[2])
    for name, module in list(sys.modules.items()):
        found = getattr(module, "Gpu", None) if name.startswith("drone_edge.") else None
        if (found is Gpu or hasattr(found, "is_stand_in")) and not name.endswith(".gpu"):
            monkeypatch.setattr(module, "Gpu", open_gpu)
    return gpus


def builds(state_dir):
    """The variants that have been built, in order."""
    path = state_dir / "engines/builds"
    return path.read_text().splitlines() if path.exists() else []


if __name__ == "__main__":
    gpu_name, tensorrt_version = sys.argv[1].split()
    install(pytest.MonkeyPatch(), host_cuda.HostGpu if gpu_name == "HostGpu" else Gpu, tensorrt_version)
    worker.time = SimpleNamespace(perf_counter=lambda: Engine.clock_s)
    child._TIMING_ROUNDS = child._RUNS_PER_ROUND = 1
    os.nice = int  # or a loaded machine would starve it
    child.main(Path(sys.argv[2]))
