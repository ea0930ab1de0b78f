"""What this machine has of TensorRT and a GPU."""

import importlib.util
from contextlib import closing
from pathlib import Path

from drone_edge.core.errors import DroneEdgeError
from drone_edge.inference.tensorrt.gpu import Gpu, setup_lock
from drone_edge.plugins import PLUGIN_VERSION, nvrtc

BUILD_VERSION = "2"  # raise it when a change to the graph or the builder's options outdates cached engines
JETSON_RELEASE = Path("/etc/nv_tegra_release")
_PACKAGES = {"tensorrt": "tensorrt", "pycuda": "pycuda", "cuda": "cuda-bindings"}  # by the module that each gives


def is_jetson() -> bool:
    """Return whether this machine runs Jetson Linux."""
    return JETSON_RELEASE.exists()


def expects_gpu() -> bool:
    """Return whether the model should run on a GPU here, so that running on the CPU is a fault to report."""
    return is_jetson() or _is_installed("tensorrt")


def missing_packages() -> list[str]:
    """Return the Python packages that the GPU path needs and that are not installed."""
    return [package for module, package in _PACKAGES.items() if not _is_installed(module)]


def describe_platform() -> dict[str, str]:
    """Return all that a plan depends on, besides its network and variant. Raise if TensorRT cannot use a GPU."""
    if missing := missing_packages():
        raise DroneEdgeError(f"TensorRT cannot use a GPU here: install {' and '.join(missing)}; see docs/jetson.md")
    try:
        import tensorrt as trt

        with setup_lock, closing(Gpu()) as gpu:
            plugins = f"{PLUGIN_VERSION}.{nvrtc.sources_digest()[:8]}"
            return {"TensorRT": trt.__version__, "GPU": gpu.name, "plugins": plugins, "build": BUILD_VERSION}
    except Exception as error:  # pycuda's errors cannot be named before it imports
        raise DroneEdgeError(f"TensorRT cannot use a GPU here ({error}); see docs/jetson.md") from None


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None
