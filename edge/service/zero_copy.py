"""Take NVMM frames without a copy, once a child process has shown that this gives the same pixels.

The check needs its own process: zero-copy depends on the layout of NVIDIA's structures, and a mismatch may crash.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NoReturn

import numpy as np

from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.source import Source
from drone_edge.camera.surfaces import POOL_SIZE, MapNvmm
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt import nvmm
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.selftest import compare_preprocessing

CHILD = [sys.executable, "-m", "drone_edge.service.zero_copy"]
CHECK_TIMEOUT_S = 60
_FRAMES = 2 * POOL_SIZE + 1  # so that buffers of the pool are used again
# A width that needs padded rows. The pattern shows any shift in any plane, and no two of its frames are alike.
_PATTERN = (
    "videotestsrc pattern=zone-plate kx2=20 ky2=20 kt=3 ! video/x-raw,format=GRAY8,width=648,height=540"
    " ! rawvideoparse format=nv12 width=648 height=360"  # the lower third becomes the colour plane
    " ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12"
)


def checked_nvmm_mapper() -> MapNvmm:
    """Run the check, and return a function for `BufferImporter.map_nvmm`. Raise if frames must be copied."""
    try:
        child = subprocess.run(CHILD, capture_output=True, text=True, errors="replace", timeout=CHECK_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise DroneEdgeError("the check of zero-copy frames hung") from None
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] if child.returncode > 0 else "it crashed"
        raise DroneEdgeError(f"the check of zero-copy frames failed: {reason}")
    return partial(nvmm.NvmmSurface, Gpu())


def _open(importer: BufferImporter) -> closing[CapturePipeline]:
    return closing(CapturePipeline(Source("gst", _PATTERN), _PATTERN, paced=False, importer=importer))


def _refuse(fallback: str) -> NoReturn:
    raise DroneEdgeError(fallback.removeprefix("frames are copied: "))


def _compare(gpu: Gpu, mapped: ImageBuffer, copied: ImageBuffer) -> None:
    for (_, found), (_, expected) in zip(mapped.components(), copied.components(), strict=True):
        if not np.array_equal(found, expected):
            raise DroneEdgeError("the CPU reads other pixels than the copied frame's")
    with gpu:
        compare_preprocessing(gpu, mapped)


def _check(open_gpu: Callable[[], Gpu] = Gpu) -> None:
    """Raise unless mapped NV12 frames equal copied ones, also in a reused buffer and after their pipeline closes."""
    with _open(BufferImporter()) as copying:
        gpu = open_gpu()
        with _open(BufferImporter(map_nvmm=partial(nvmm.NvmmSurface, gpu), on_fallback=_refuse)) as mapping:
            for _ in range(_FRAMES):
                copied, mapped = (pipeline.next(CHECK_TIMEOUT_S / 3)[0] for pipeline in (copying, mapping))
                _compare(gpu, mapped, copied)
    _compare(gpu, mapped, copied)


if __name__ == "__main__":
    try:
        _check()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # libraries that crash as they unload must not spoil the result
