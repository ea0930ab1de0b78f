"""Take NVMM frames without a copy, once a child process has shown that this gives the same pixels.

The check needs its own process: zero-copy depends on the layout of NVIDIA's structures, and a mismatch may crash.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from drone_edge.camera.capture import CapturePipeline
from drone_edge.camera.importer import BufferImporter
from drone_edge.camera.source import Source
from drone_edge.core.errors import DroneEdgeError
from drone_edge.core.image import ImageBuffer
from drone_edge.inference.tensorrt import nvmm
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.selftest import compare_preprocessing

CHILD = [sys.executable, "-m", "drone_edge.service.zero_copy"]
CHECK_TIMEOUT_S = 60
# A width that needs padded rows, and a pattern that shows any shift.
_PATTERN = (
    "videotestsrc pattern=zone-plate kx2=20 ky2=20 ! video/x-raw,format=I420,width=1288,height=720"
    " ! nvvidconv ! video/x-raw(memory:NVMM),format=NV12"
)


def checked_nvmm_mapper() -> Callable[[int, ExitStack], ImageBuffer]:
    """Run the check, and return a function for `BufferImporter.map_nvmm`. Raise if frames must be copied."""
    try:
        child = subprocess.run(CHILD, capture_output=True, text=True, errors="replace", timeout=CHECK_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise DroneEdgeError("the check of zero-copy frames hung") from None
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] if child.returncode > 0 else "it crashed"
        raise DroneEdgeError(f"the check of zero-copy frames failed: {reason}")
    return partial(nvmm.map_nvmm, Gpu())


def _first_image(importer: BufferImporter) -> ImageBuffer:
    with closing(CapturePipeline(Source("gst", _PATTERN), _PATTERN, paced=False, importer=importer)) as pipeline:
        return pipeline.next(CHECK_TIMEOUT_S / 3)[0]


def _check() -> None:
    copied = _first_image(BufferImporter())
    gpu = Gpu()
    mapped = _first_image(BufferImporter(map_nvmm=partial(nvmm.map_nvmm, gpu)))
    for (_, found), (_, expected) in zip(mapped.components(), copied.components(), strict=True):
        if not np.array_equal(found, expected):
            raise DroneEdgeError("the CPU reads other pixels than the copied frame's")
    with gpu:
        compare_preprocessing(gpu, mapped)


if __name__ == "__main__":
    try:
        _check()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # libraries that crash as they unload must not spoil the result
