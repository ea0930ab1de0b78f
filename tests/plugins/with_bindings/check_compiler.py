import tensorrt as trt
from cuda.bindings import nvrtc as compiler

from drone_edge.plugins import nvrtc


def test_kernels_compile_for_orin_with_that_jetpacks_compiler():
    """check_plugins.py compiles the other two kernels, as it runs them."""
    assert nvrtc.compile_cubin("preprocess.cu", {"CHANNELS": 3, "COMPONENTS": 3, "ROWS": 4}, 87).startswith(b"\x7fELF")
    assert nvrtc.compile_cubin("track_crops.cu", {}, 87).startswith(b"\x7fELF")
    assert nvrtc.compile_cubin("motion.cu", {"CELL": 16}, 87).startswith(b"\x7fELF")
    assert (compiler.nvrtcVersion()[1:] == (12, 6)) == trt.__version__.startswith("10.3.")
