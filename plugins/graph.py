"""Record a stream's work as a CUDA graph, to queue it again with one call."""

import weakref
from collections.abc import Callable

from drone_edge.plugins.nvrtc import checked


class CudaGraph:
    """A CUDA graph of what `queue_work` puts on a stream.

    Addresses and arguments stay as they were recorded. Drop it with its context current.
    """

    def __init__(self, queue_work: Callable[[], None], stream: int) -> None:
        from cuda.bindings import driver

        # Thread-local, so that other cameras may allocate and wait meanwhile.
        checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            queue_work()
        finally:
            ended = driver.cuStreamEndCapture(stream)
        graph = checked(ended)
        try:
            self._executable = checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False
        self._stream = stream
        self._launch = driver.cuGraphLaunch

    def launch(self) -> None:
        """Queue the recorded work."""
        checked(self._launch(self._executable, self._stream))
