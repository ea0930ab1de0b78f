"""Run our builder on TensorRT-RTX, which builds without a GPU, in a process of its own."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from drone_edge.core.options import Scan
from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.scan import plan_scan
from drone_edge.inference.tensorrt.variant import Variant, engine_graph, source_for
from drone_edge.model.file import load_model


def rtx_plan_bytes(model, frame_size=(640, 384), precision="fp16"):
    """The timing cache is `timings`, beside the model."""
    if not importlib.util.find_spec("tensorrt_rtx"):
        pytest.skip("TensorRT-RTX is not installed")
    command = [sys.executable, "-m", __name__, model, *map(str, frame_size), precision]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def _build(path, width, height, precision):
    import tensorrt_rtx

    sys.modules["tensorrt"] = tensorrt_rtx
    from drone_edge.inference.tensorrt import builder

    def config_for_ampere(trt_builder, new_config=builder.new_config):
        config = new_config(trt_builder)
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt_rtx.ComputeCapability.SM86, 0)
        return config

    builder.new_config = config_for_ampere
    variant = Variant(precision, plugins=False)
    model = source_for(load_model(Path(path)), variant)
    sized = CpuBackend(model, plan_scan(Scan.WHOLE, (int(width), int(height)), model.spec).size).sized_head
    return builder.build_plan(engine_graph(model, sized, variant), variant, Path(path).with_name("timings"))


if __name__ == "__main__":
    print(len(_build(*sys.argv[1:])))
