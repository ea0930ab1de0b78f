"""Catch a kernel that reads or writes outside its buffers, when it runs on the host."""

import ctypes
import mmap
from contextlib import contextmanager
from ctypes import c_size_t, c_void_p

import numpy as np

from drone_edge.core.image import FORMATS, ImageBuffer
from drone_edge.plugins import nvrtc
from tests.support import host_cuda


class Loads(ctypes.Structure):
    """The same layout as `Loads` in cuda_shim.h."""

    _fields_ = (("images", c_size_t * 2 * 2), ("bytes", c_size_t), ("words", c_size_t), ("strays", c_size_t))


def guarded(array):
    """A copy of an array that ends at a page which cannot be touched."""
    end = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(c_void_p(memory.ctypes.data + end), c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def tight_noise(name, width, height, rng, spare_bytes=0, skew=0):
    """An image that the host's kernels can read. It starts `skew` bytes into a word, and ends with its last sample."""
    offsets, strides, size = [], [], 0
    for plane in range(FORMATS[name][-1].plane + 1):
        parts = [part for part in FORMATS[name] if part.plane == plane]
        row_bytes = max(part.first_byte + ((width - 1) >> part.shift_x) * part.step + 1 for part in parts)
        offsets.append(size)
        strides.append(row_bytes + spare_bytes)
        size += ((height - 1) >> parts[0].shift_y) * strides[-1] + row_bytes
    data = rng.integers(0, 256, skew + size, np.uint8)[skew:]
    return ImageBuffer(data, name, width, height, tuple(offsets), tuple(strides), device=data.ctypes.data)


@contextmanager
def watching(monkeypatch, *images):
    """Run kernels on the host, and count their loads from one or two images. A load from elsewhere fails the test."""
    loads = Loads(tuple((image.device, image.device + image.data.size) for image in images))
    launch = host_cuda.HostModule.launch

    def watched_launch(module, *arguments):
        shared = Loads.in_dll(module._library, "shim_loads")
        ctypes.pointer(shared)[0] = loads
        launch(module, *arguments)
        ctypes.pointer(loads)[0] = shared
        ctypes.pointer(shared)[0] = Loads()

    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "load", host_cuda.load)
        patch.setattr(host_cuda.HostModule, "launch", watched_launch)
        yield loads
    assert loads.bytes + loads.words > 0
    assert loads.strays == 0
