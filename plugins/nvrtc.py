"""Compile this folder's `.cu` files for this machine's GPU, and launch them on a raw stream handle."""

import ctypes
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent

Argument = ctypes.c_void_p | ctypes.c_int | ctypes.Structure


class CudaError(RuntimeError):
    """A CUDA or NVRTC call failed."""


def sources_digest() -> str:
    """Return a hash of the source of all kernels."""
    files = sorted(SOURCES.glob("*.cu*"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def specialise(source: str, defines: dict[str, object]) -> str:
    """Return a source file's text, with `defines` as macros at its top."""
    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + (SOURCES / source).read_text()


def compile_cubin(source: str, defines: dict[str, object], architecture: int) -> bytes:
    """Compile a source file. `architecture` is the compute capability, such as 87 for Orin."""
    from cuda.bindings import nvrtc

    options = [f"--gpu-architecture=sm_{architecture}", "--std=c++17", "--device-as-default-execution-space"]
    text = specialise(source, defines)
    headers = sorted(SOURCES.glob("*.cuh"))
    texts = [header.read_bytes() for header in headers]
    names = [header.name.encode() for header in headers]
    program = checked(nvrtc.nvrtcCreateProgram(text.encode(), source.encode(), len(headers), texts, names))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise CudaError(f"{source} does not compile: {log[:-1].decode()}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def pack(arguments: Sequence[Argument]) -> ctypes.Array[ctypes.c_void_p]:
    """Return the array of pointers that `cuLaunchKernel` takes. The arguments must outlive it."""
    return (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))


class Module:
    """The kernels of one source file, loaded into the current CUDA context."""

    def __init__(self, source: str, defines: dict[str, object]) -> None:
        from cuda.bindings import driver

        device = checked(driver.cuCtxGetDevice())
        attribute = driver.CUdevice_attribute
        major = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        module = checked(driver.cuModuleLoadData(compile_cubin(source, defines, 10 * major + minor)))
        self._kernel = functools.cache(lambda name: checked(driver.cuModuleGetFunction(module, name.encode())))
        self._launch = driver.cuLaunchKernel

    def launch(self, name: str, grid: tuple[int, int], threads: int, stream: int, *arguments: Argument) -> None:
        """Queue a kernel without waiting for it."""
        addresses = pack(arguments)
        checked(self._launch(self._kernel(name), *grid, 1, threads, 1, 1, 0, stream, ctypes.addressof(addresses), 0))


@functools.cache
def load(source: str, **defines: object) -> Module:
    """Compile and load a source file, once for each set of macros.

    Modules are shared and never unloaded, since the process has only one context: the GPU's primary one.
    """
    return Module(source, defines)


def checked(result: tuple[Any, ...]) -> Any:
    """Return the value from a cuda-bindings call, or raise `CudaError` if its status is a failure."""
    if result[0]:
        raise CudaError(result[0].name)
    return result[-1]
