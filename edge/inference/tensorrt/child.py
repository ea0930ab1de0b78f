"""Build and check one engine, in a process of its own so that a crash or a leak in the builder ends with it.

Its argument is a work folder that holds `job.json` and `model.onnx`. It adds `plan`, or `error`.
"""

import logging
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.tensorrt.agreement import check_agreement
from drone_edge.inference.tensorrt.backend import CudaBackend, SharedEngine
from drone_edge.inference.tensorrt.gpu import Gpu
from drone_edge.inference.tensorrt.uploads import Uploader
from drone_edge.inference.tensorrt.variant import Variant, engine_graph, source_for
from drone_edge.model.file import Model, load_model
from drone_edge.model.spec import Size


class BuildJob(BaseModel):
    """The contents of `job.json`."""

    size: Size
    variant: Variant
    timing_cache: Path


def build_checked(model: Model, job: BuildJob) -> bytes:
    """Build a plan, and return it if its engine agrees with ONNX Runtime."""
    from drone_edge.inference.tensorrt.builder import build_plan
    from drone_edge.inference.tensorrt.runtime import TensorRtEngine

    model = source_for(model, job.variant)
    reference = CpuBackend(model, job.size)
    uploader = Uploader(Gpu())
    gpu = Gpu()
    with gpu:
        plan = build_plan(engine_graph(model, reference.sized_head, job.variant), job.variant, job.timing_cache)

    def load() -> SharedEngine:
        return SharedEngine(TensorRtEngine(plan, plugins=job.variant.plugins), uploader)

    with closing(CudaBackend(model.spec, job.size, gpu, load)) as engine:
        check_agreement(engine, reference, model.spec, job.variant.precision)
    return plan


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(work: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        model = load_model(work / "model.onnx")
        job = BuildJob.model_validate_json((work / "job.json").read_bytes())
        plan = build_checked(model, job)
    except Exception as error:
        (work / "error").write_text(str(error) or repr(error))
    else:
        (work / "plan").write_bytes(plan)
    os._exit(0)  # libraries that crash as they unload must not spoil a good engine


if __name__ == "__main__":
    main(Path(sys.argv[1]))
