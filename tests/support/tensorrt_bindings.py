"""Import NVIDIA's real TensorRT bindings without TensorRT, behind libraries whose entry points return null.

Version 10 gets its plugin registry from NVIDIA's lean runtime, which works without a GPU.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("TENSORRT_BINDINGS", Path(sys.prefix) / "tensorrt"))
LEAN_RUNTIME = FOLDER / "lean/tensorrt_lean_libs/libnvinfer_lean.so.10"
VERSIONS = ["10.3.0", "10.16.1.11", "11.4.0.106"]
ENTRY_POINTS = [
    *(f"create{name}_INTERNAL" for name in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"create{name}_INTERNAL" for name in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getBuilderPluginRegistry", "getPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
]


def has_registry(version):
    return version.startswith("10.") and LEAN_RUNTIME.exists()


def environment(version, scratch):
    """Variables under which a new process's `import tensorrt` gives that version's bindings."""
    if not (FOLDER / version).is_dir():
        pytest.skip(f"the TensorRT {version} bindings are not in {FOLDER}")
    real = {"getPluginRegistry"} if has_registry(version) else set()
    source = "".join(f"void* {name}(void) {{ return 0; }}\n" for name in ENTRY_POINTS if name not in real)
    link = ["-Wl,--no-as-needed", LEAN_RUNTIME, f"-Wl,-rpath,{LEAN_RUNTIME.parent}"] if real else []
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        target = scratch / f"lib{library}.so.{version[:2]}"
        command = ["gcc", "-shared", "-fPIC", *link, "-xc", "-", "-o", target]
        subprocess.run(command, input=source, text=True, check=True)
    (scratch / "tensorrt.py").write_text("import sys, tensorrt_bindings\nsys.modules[__name__] = tensorrt_bindings\n")
    paths = {
        "PYTHONPATH": [scratch, FOLDER / version],
        "LD_LIBRARY_PATH": [scratch, FOLDER / version / "nvidia/cuda_nvrtc/lib"],
    }
    compiler = {"LD_PRELOAD": " ".join(map(str, (FOLDER / version).glob("nvidia/cuda_nvrtc/lib/libnvrtc.so.*")))}
    return (
        os.environ
        | compiler
        | {name: os.pathsep.join(map(str, [*first, os.environ.get(name, scratch)])) for name, first in paths.items()}
    )
