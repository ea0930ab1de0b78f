import json
import logging

import pytest

from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.inference.tensorrt.loader import EngineSlot
from drone_edge.model.file import load_model
from tests.support import tensorrt_stand_in
from tests.support.host_cuda import HostGpu
from tests.support.models import quantised


@pytest.fixture
def slot(monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def make(faults=None, model=None, version="10.3.0", precision=None):
        tensorrt_stand_in.install(monkeypatch, HostGpu, version)
        monkeypatch.setenv("STAND_IN_FAULTS", json.dumps(faults or {}))
        caplog.clear()
        return EngineSlot(model or load_model(), (256, 160), tmp_path, precision)

    return make


def test_an_engine_is_built_once_and_again_only_for_a_logged_reason(slot, caplog):
    built = slot().provide()
    assert (str(built.variant), built.fallbacks) == ("FP16 with plugins", [])
    assert slot({"": "crash"}).provide(improve=True) == built
    assert not caplog.text

    assert slot(version="10.16.2").provide() == built
    assert "it is for TensorRT 10.3.0, and this is 10.16.2" in caplog.text

    cut_short = slot(version="10.16.2")
    cut_short.path.write_bytes(cut_short.path.read_bytes()[:-100])
    assert cut_short.provide() == built
    assert "the file is damaged" in caplog.text


def test_each_fallback_is_reported_on_every_start(slot, caplog):
    model = quantised(load_model())
    built = slot({"INT8 with ": "crash", "INT8": "error", "FP16 with ": "garbage"}, model).provide()
    assert str(built.variant) == "FP16 without plugins"
    assert [reason.split(": ", 1)[1][:28] for reason in built.fallbacks] == [
        "the builder crashed with sta",
        "no implementation for a laye",
        "its scores differ from ONNX ",
    ]
    slot(model=model).provide()
    assert caplog.messages == built.fallbacks
    assert str(slot(model=model).provide(improve=True).variant) == "INT8 with plugins"


def test_a_killed_builder_leaves_the_old_engine_and_no_partial_file(slot):
    first = slot({"with plugins": "error"})
    old, stored = first.provide(), first.path.read_bytes()
    assert slot({"": "crash"}).provide(improve=True) == old
    assert first.path.read_bytes() == stored
    assert {path.name for path in first.path.parent.iterdir()} - {"lock"} == {first.path.name}


def test_no_engine_is_kept_if_none_works(slot):
    broken = slot({"": "error"})
    with pytest.raises(DroneEdgeError, match="no implementation"):
        broken.provide()
    assert not broken.path.exists()


def test_int8_needs_a_quantised_model(slot):
    with pytest.raises(InputError, match="needs a model with Q/DQ nodes"):
        slot(precision="int8")
