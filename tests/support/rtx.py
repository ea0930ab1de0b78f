"""Run our builder on TensorRT-RTX, which builds without a GPU, in a process of its own."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from drone_edge.core.options import Scan
from drone_edge.inference.scan import input_shape
from drone_edge.inference.tensorrt.detector_network import DetectorNetwork
from drone_edge.inference.tensorrt.variant import Variant
from drone_edge.model.file import load_model
from drone_edge.verification.file import load_verifier
from drone_edge.verification.network import VerifierNetwork


def rtx_plan_bytes(model, frame_size=(640, 384), precision="fp16", scan="whole"):
    """The timing cache is `timings`, beside the model."""
    if not importlib.util.find_spec("tensorrt_rtx"):
        pytest.skip("TensorRT-RTX is not installed")
    command = [sys.executable, "-m", __name__, model, *map(str, frame_size), precision, scan]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def _build(path, width, height, precision, scan):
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
    if scan == "verifier":
        network = VerifierNetwork(load_verifier(load_model()))
    else:
        model = load_model(path)
        network = DetectorNetwork(model, *input_shape(Scan(scan), (int(width), int(height)), model.spec))
    return builder.build_plan(network.graph(variant), variant, Path(path).with_name("timings"))


if __name__ == "__main__":
    print(len(_build(*sys.argv[1:])))
