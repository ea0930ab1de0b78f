"""Run a function on every core."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from drone_edge.inference.cpu.backend import cores

Result = TypeVar("Result")

_task: Callable[[int], Any]  # a forked process inherits it, so the footage that it reads is never copied


def parallel_map(function: Callable[..., Result], items: Sequence[Any] | int, seed: int) -> list[Result]:
    """Return `function(item, rng)` for each item, or `function(rng)` a number of times. Each call has its own seed."""
    global _task

    def task(index: int) -> Result:
        rng = np.random.default_rng([seed, index])
        return function(rng) if isinstance(items, int) else function(items[index], rng)

    _task = task
    cv2.setNumThreads(0)  # its threads do not survive a fork
    context = multiprocessing.get_context("fork")
    free_cores = context.SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)
    # Each process keeps to one core, so that ONNX Runtime starts no threads in it.
    with context.Pool(cores(), lambda: os.sched_setaffinity(0, [free_cores.get()])) as pool:
        return pool.map(_run_task, range(items if isinstance(items, int) else len(items)), chunksize=2)


def _run_task(index: int) -> Any:
    return _task(index)
