import shutil

import numpy as np
import pytest
from onnx import numpy_helper

from drone_edge.cli.settings import GivenSettings
from drone_edge.config.settings import Settings
from drone_edge.core.errors import InputError
from drone_edge.model.file import Model, load_model
from drone_edge.service import systemd
from drone_edge.service.model_manager import LoadedModels, ModelManager
from drone_edge.service.reloading import reloaded_settings
from tests.support.media import BALL, wait_until
from tests.support.models import bright_box_model
from tests.support.remote import LEFT


def test_cameras_with_equal_models_share_one_and_keep_their_own_thresholds(tmp_path):
    bright_box_model().save(tmp_path / "a.onnx")
    shutil.copy(tmp_path / "a.onnx", tmp_path / "b.onnx")
    cameras = {"a": {}, "b": {"model": tmp_path / "b.onnx", "min_score": 0, "sensitivity": "high"}}
    loaded = LoadedModels.load(Settings(model=tmp_path / "a.onnx", min_score=0.4, cameras=cameras))
    with loaded.for_camera("a").pipeline as a, loaded.for_camera("b").pipeline as b:
        assert a.detector.model is b.detector.model
        assert (a.detector.min_score, b.detector.min_score, a.policy == b.policy) == (0.4, 0, False)


def test_under_systemd_each_camera_starts_on_its_own_last_good_model(node, tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "is_service", lambda: True)
    (thermal := bright_box_model(labels=("uav",))).save(path := tmp_path / "thermal.onnx")
    node(BALL, BALL, cameras={"cam1": {"model": path}})
    wait_until(lambda: len(list(tmp_path.glob("state/last-good*"))) == 2)
    path.write_text("damaged")
    cameras = {"cam0": {}, "cam1": {"model": path}, "new": {"model": path}}
    manager = ModelManager(Settings(model=path, state_dir=tmp_path / "state", cameras=cameras), None)
    visible = bright_box_model().digest
    assert manager.loaded.digests == {"cam0": visible, "cam1": thermal.digest, "new": visible}
    assert manager.cause


def test_a_model_that_has_yet_to_run_is_not_kept_as_good(node, tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "is_service", lambda: True)
    bright_box_model(labels=("drone", "bird")).save(path := tmp_path / "fails-on-a-frame.onnx")
    running = node(BALL, "/dev/video987", cameras={"cam1": {"model": path}})
    wait_until(lambda: list(tmp_path.glob("state/last-good*")))
    running.reload()
    running.wait_for_health(lambda health: "kept the old model" in str(health["causes"]))
    assert [copy.name for copy in tmp_path.glob("state/last-good*")] == ["last-good.onnx"]


def save_model_that_cannot_run(path):
    model = bright_box_model()
    graph = model.graph()
    (axis,) = (node for node in graph.graph.node if node.output == ["last"])
    axis.attribute[0].t.CopyFrom(numpy_helper.from_array(np.array(9)))
    path.parent.mkdir(exist_ok=True)
    Model.from_graph(graph, model.spec).save(path)


def test_a_last_good_model_that_cannot_run_gives_way_to_the_named_one(node, tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "is_service", lambda: True)
    save_model_that_cannot_run(copy := tmp_path / "state/last-good.onnx")
    running = node(BALL)
    wait_until(lambda: running.listener.json("alerts") or (running.outcome.done() and running.outcome.result()))
    wait_until(lambda: load_model(copy).digest == bright_box_model().digest)


def test_the_service_fails_if_neither_the_copy_nor_the_named_model_runs(node, tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "is_service", lambda: True)
    save_model_that_cannot_run(tmp_path / "state/last-good.onnx")
    (tmp_path / "model.onnx").write_text("damaged")
    with pytest.raises(InputError, match="the model cannot run"):
        node(BALL).outcome.result(60)


def test_a_reload_leaves_a_camera_whose_source_has_changed(caplog):
    old = Settings(camera=["csi://0", "csi://1"])
    tables = {name: {"masks": [LEFT], "min_score": 0.5} for name in ("cam0", "cam1")}
    assert reloaded_settings(old, Settings(camera=old.camera, cameras=tables)).cameras["cam1"].min_score == 0.5
    assert not caplog.text
    cameras = reloaded_settings(old, Settings(camera=["csi://0", "csi://2"], cameras=tables)).named_cameras
    assert [len(camera.masks) for camera in cameras.values()] == [1, 0]
    assert "needs a restart" in caplog.text


def test_a_recording_takes_its_cameras_table_unless_an_option_is_given(tmp_path):
    (config := tmp_path / "node.toml").write_text('[cameras.a]\n[cameras.b]\nmodel = "b.onnx"\nmin_score = 0.1')
    settings, options = GivenSettings({"model": None, "min_score": 0.7}, config).load_for_recording("b")
    assert (settings.model.name, options["min_score"]) == ("b.onnx", 0.7)
    assert GivenSettings({}, config).load_for_recording(None)[0].model is None
