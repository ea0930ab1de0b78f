import os
from unittest.mock import Mock

import numpy as np
import pytest

from drone_edge import pipeline as pipeline_module
from drone_edge.core.errors import InputError
from drone_edge.inference import worker_pool
from drone_edge.inference.cpu import parallel
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.synthetic.sky import SkyScene
from tests.support.models import contrast_model, frame_of

SCENE = SkyScene((400, 260))
FRAMES = [frame_of(SCENE.render(4 + number / 10), number) for number in range(7)]


@pytest.mark.parametrize(
    ("model", "scan", "workers"), [(contrast_model, "whole", 2), (contrast_model, "focus", 0), (load_model, "whole", 0)]
)
def test_workers_give_what_one_detector_would_up_to_a_fault(monkeypatch, model, scan, workers):
    def cut_short(*_):
        yield from FRAMES
        raise InputError("it is cut short")

    monkeypatch.setattr(pipeline_module, "read_frames", cut_short)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(worker_pool, "Detector", copies := Mock(wraps=Detector))
    results = []
    with pytest.raises(InputError, match="cut short"):
        for result in pipeline_module.Pipeline(model(), scan=scan, device="cpu").process_file("clip.mp4"):
            results.append(result)
    assert [call.kwargs["threads"] for call in copies.call_args_list] == [1] * workers
    assert [result.frame for result in results] == FRAMES
    alone = pipeline_module.Pipeline(model(), scan=scan, device="cpu")
    for result in results:
        assert len(result.raw_detections)
        expected = alone.process_frame(result.frame).raw_detections
        np.testing.assert_allclose(result.raw_detections.rows, expected.rows, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "scan", "is_shared"),
    [(contrast_model, "tiles", True), (load_model, "focus", True), (load_model, "tiles", False)],
)
@pytest.mark.parametrize("width", [900, 1300])
def test_canvases_that_two_threads_share_give_what_one_thread_would(monkeypatch, model, scan, is_shared, width):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(parallel, "_second_thread", second_thread := Mock(wraps=parallel._second_thread))
    frame = frame_of(SkyScene((width, 400)).render(5), 0)
    found, expected = (Detector(model(), scan=scan, device="cpu", threads=n).detect(frame).rows for n in (None, 1))
    assert (len(expected) > 0, second_thread.submit.called) == (True, is_shared)
    np.testing.assert_allclose(found, expected, atol=1e-3)
