"""Turn a prepared ONNX graph into a TensorRT plan."""

import logging
import time
from pathlib import Path
from typing import Any

import onnx
import tensorrt as trt

from drone_edge.core.errors import DroneEdgeError
from drone_edge.files import replacing
from drone_edge.inference.tensorrt.runtime import LOGGER, register_plugins
from drone_edge.inference.tensorrt.variant import Variant, has_weak_typing
from drone_edge.model.graph import plugin_nodes
from drone_edge.model.precision import fp32_tensors

log = logging.getLogger(__name__)

WORKSPACE_BYTES = 1 << 30  # a Jetson shares its memory with everything else
PROGRESS_EVERY_S = 10


class ProgressLogger(trt.IProgressMonitor):
    """Logs the progress of a build. It writes lines, not a bar, since they are usually read in the journal."""

    def __init__(self) -> None:
        trt.IProgressMonitor.__init__(self)
        self._steps: dict[str, int] = {}
        self._started_s = time.monotonic()
        self._logged_s = self._started_s

    def phase_start(self, name: str, parent: str | None, steps: int) -> None:
        self._steps[name] = steps

    def step_complete(self, name: str, step: int) -> bool:
        if (now := time.monotonic()) - self._logged_s >= PROGRESS_EVERY_S:
            log.info("building, %.0f s: %s, step %d of %d", now - self._started_s, name, step + 1, self._steps[name])
            self._logged_s = now
        return True

    def phase_finish(self, name: str) -> None:
        """Log nothing: the next step's line names the new phase."""


def build_plan(graph: onnx.ModelProto, variant: Variant, timing_cache: Path) -> bytes:
    """Build a serialised engine, and update the timing cache."""
    if variant.plugins:
        register_plugins()
    builder = trt.Builder(LOGGER)
    config = new_config(builder)
    # Strong typing keeps box decoding in FP32. But Orins have failed to build strongly typed INT8 on 10.x.
    if variant.is_int8 and has_weak_typing(trt.__version__):
        network = builder.create_network(0)
        config.set_flag(trt.BuilderFlag.INT8)  # TensorRT 10 only
    else:
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))

    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(graph.SerializeToString()):
        problems = (parser.get_error(index).desc() for index in range(parser.num_errors))
        raise DroneEdgeError(f"TensorRT cannot parse the model: {'; '.join(problems)}")
    layers = (network.get_layer(index) for index in range(network.num_layers))
    if sum(layer.type == trt.LayerType.PLUGIN_V3 for layer in layers) != len(plugin_nodes(graph)):
        raise DroneEdgeError("the parser left out a plugin layer")
    if variant.precision == "int8+fp16":
        _allow_fp16(network, config, fp32_tensors(graph))

    timings = config.create_timing_cache(timing_cache.read_bytes() if timing_cache.exists() else b"")
    if timings is None or not config.set_timing_cache(timings, False):
        log.info("starting a new timing cache: the old one does not fit this TensorRT and GPU")
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    config.progress_monitor = progress = ProgressLogger()  # noqa: F841 - the name keeps it alive through the build
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise DroneEdgeError(f"TensorRT cannot build the model: {LOGGER.last_error}")
    with replacing(timing_cache) as partial:
        partial.write_bytes(timings.serialize())
    return bytes(plan)


def _allow_fp16(network: Any, config: Any, kept_fp32: set[str]) -> None:
    """Let a weakly typed network use FP16, except in the layers that make the tensors in `kept_fp32`."""
    config.set_flag(trt.BuilderFlag.FP16)  # TensorRT 10 only
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)  # TensorRT 10 only
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        output = layer.get_output(0)
        if output.name in kept_fp32 and output.dtype == trt.float32:
            layer.precision = trt.float32  # TensorRT 10 only
            layer.set_output_type(0, trt.float32)  # TensorRT 10 only


def new_config(builder: Any) -> Any:
    """Return a builder config with the workspace limit set."""
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    return config
