"""`FeatureDiff`: join a frame's features with an earlier frame's."""

import math
from collections.abc import Sequence
from ctypes import c_int, c_void_p

import numpy as np
from numpy.typing import DTypeLike

from drone_edge.plugins import nvrtc

_THREADS = 256
_WIDE_BYTES = 16


def feature_diff(features: np.ndarray, earlier: np.ndarray, *, mean: bool) -> np.ndarray:
    """Return `concat(f, f - earlier)` along the channels, or the mean of the two. This is the kernel's reference."""
    if mean:
        return ((features.astype(np.float32) + earlier) / 2).astype(features.dtype)
    return np.concatenate([features, features - earlier], axis=1)


class FeatureDiffKernel:
    """`feature_diff` on device memory, in FP32 or FP16."""

    def __init__(self, dtype: DTypeLike, *, mean: bool) -> None:
        self._itemsize = np.dtype(dtype).itemsize
        self._module = nvrtc.load("feature_diff.cu", HALF=int(self._itemsize == 2), MEAN=int(mean))

    def launch(self, features: int, earlier: int, out: int, shape: Sequence[int], stream: int) -> None:
        """Queue the kernel. `shape` is that of each input."""
        item_bytes = math.prod(shape[1:]) * self._itemsize
        is_aligned = (features | earlier | out | item_bytes) % _WIDE_BYTES == 0
        name = "join_wide" if is_aligned else "join_single"
        pack_bytes = _WIDE_BYTES if is_aligned else self._itemsize
        count = item_bytes // pack_bytes
        pointers = map(c_void_p, (features, earlier, out))
        grid = math.ceil(count / _THREADS), shape[0]
        self._module.launch(name, grid, _THREADS, stream, *pointers, c_int(count))
