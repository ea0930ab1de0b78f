"""Stand-ins for a GPU: the real kernel source, compiled for the host and run on host memory."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from filelock import FileLock

from drone_edge.files import replacing
from drone_edge.plugins import nvrtc

SHIM = Path(__file__).with_name("cuda_shim.h")
CACHE_VARIABLE = "HOST_KERNELS"
_streams = itertools.count(1)
_recordings = {}


def queue(stream, step):
    """Run a step, or only record it if the stream is being captured."""
    if stream in _recordings:
        _recordings[stream].append(step)
    else:
        step()


def _compile(source, defines, library):
    nvrtc.compile_cubin(source, defines, architecture=87)  # every variant that a test runs must compile for Orin
    text = nvrtc.specialise(source, defines)
    kernels = "\n".join(re.findall("__global__.*", text))
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"void (?:__launch_bounds__.*?\) )?(\w+)\(", kernels))
    with replacing(library) as partial:
        command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-ffp-contract=off"]
        command += ["-include", SHIM, "-I", nvrtc.SOURCES, "-xc++", "-", "-o", partial]
        subprocess.run(command, input=text + exports, text=True, check=True)


class HostModule:
    def __init__(self, source, defines):
        name = hashlib.sha256(nvrtc.specialise(source, defines).encode()).hexdigest()
        library = Path(os.environ[CACHE_VARIABLE], f"{name}.so")
        with FileLock(library.with_suffix(".lock")):  # cameras and builders may all want it at once
            if not library.exists():
                _compile(source, defines, library)
        self._library = ctypes.PyDLL(library)

    def launch(self, name, grid, threads, stream, *arguments):
        queue(stream, lambda: getattr(self._library, f"launch_{name}")(*grid, threads, nvrtc.pack(arguments)))


@functools.cache
def load(source, **defines):
    return HostModule(source, defines)


class HostGpu:
    name = "host"
    is_integrated = True

    def __init__(self):
        self._allocations, self.stream = [], next(_streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def allocate(self, size_bytes):
        return self._zeros(size_bytes).ctypes.data

    def host_array(self, shape, dtype):
        return np.empty(shape, dtype)

    def frame_buffer(self, size_bytes):
        memory = self._zeros(size_bytes)
        return memory if self.is_integrated else self.host_array(size_bytes, np.uint8), memory.ctypes.data

    def record(self, queue_work):
        steps = _recordings[self.stream] = []
        try:
            queue_work()
        finally:
            del _recordings[self.stream]
        return lambda: [step() for step in steps]

    def upload(self, address, array):
        queue(self.stream, lambda: ctypes.memmove(address, array.ctypes.data, array.nbytes))

    def download(self, array, address):
        queue(self.stream, lambda: ctypes.memmove(array.ctypes.data, address, array.nbytes))

    def copy(self, target, source, size_bytes):
        queue(self.stream, lambda: ctypes.memmove(target, source, size_bytes))

    def wait(self):
        assert self.stream not in _recordings

    def close(self):
        self._allocations.clear()

    def _zeros(self, size_bytes):
        memory = np.zeros(size_bytes, np.uint8)
        self._allocations.append(memory)
        return memory
