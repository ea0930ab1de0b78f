import errno
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.config.settings import Settings
from drone_edge.service.setup_manager import RefusedError, SetupManager
from drone_edge.setup_contract import MAX_HISTORY, MAX_UNDOS, REQUEST, SetupValues
from tests.support.remote import LEFT, MIDDLE, POSE, WHOLE, request

VERSION_1 = """{"format_version": 1, "file_values": {"zones": {}, "masks": [], "pose": null},
"from_console": {"masks": {"by": "Ann", "time": "2027-01-08T01:00:00.000Z", "value": [[[0, 0], [1, 0], [1, 1]]]}},
"overruled": {}, "history": [], "edits": [{"digest": "a", "revision": "b"}], "undo_steps": [{"before": {"masks": null},
"entry": {"action": "change", "keys": ["masks"], "by": "Ann", "time": "2027-01-08T01:00:00.000Z"}}]}"""


def settings(folder, remote="setup", **table):
    return Settings(state_dir=folder, remote=remote, cameras={"cam0": table})


def start(folder, **options):
    return SetupManager("cam0", settings(folder, **options), lambda *_: None)


def edit(manager, kind="change", **fields):
    return manager.edit(REQUEST.validate_python(request(kind, **{"revision": manager.describe().revision} | fields)))


def refusal(manager, kind="change", **fields):
    before = manager.describe()
    with pytest.raises(RefusedError) as caught:
        edit(manager, kind, **fields)
    assert manager.describe() == before
    return f"{caught.value.reason}: {caught.value}"


def test_a_change_stands_until_the_file_gives_its_key_another_value(tmp_path, caplog):
    edit(start(tmp_path, masks=[LEFT]), values={"masks": [MIDDLE], "pose": POSE})
    assert start(tmp_path, masks=[LEFT], zones={"a": LEFT}).values == SetupValues(
        masks=[MIDDLE], zones={"a": LEFT}, pose=POSE
    )
    setup = start(tmp_path, masks=[WHOLE]).describe()
    assert (setup.values, setup.overruled["masks"].value) == (SetupValues(masks=[WHOLE], pose=POSE), [MIDDLE])
    assert "the config file's new `masks` replaces what Ann had set" in caplog.text
    assert (setup.undoable.keys, start(tmp_path, masks=[WHOLE]).describe().overruled) == (["pose"], setup.overruled)
    assert start(tmp_path, masks=[LEFT]).values == SetupValues(masks=[LEFT], pose=POSE)


def test_pasting_a_change_into_the_file_is_no_conflict(tmp_path, caplog):
    edit(start(tmp_path), values={"masks": [MIDDLE], "pose": POSE})
    setup = start(tmp_path, masks=[MIDDLE], pose=POSE).describe()
    assert (setup.values, setup.from_console, setup.overruled) == (SetupValues(masks=[MIDDLE], pose=POSE), {}, {})
    assert not caplog.text


def test_changes_stay_when_remote_is_lowered(tmp_path):
    edit(start(tmp_path), values={"masks": [MIDDLE]})
    assert start(tmp_path, remote="off").values == SetupValues(masks=[MIDDLE])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"values": {"zones": {"a": LEFT}, "masks": [[[0, 0], [9, 0], [1, 1]]]}}, "masks.0: a corner is in fractions"),
        ({"values": {"masks": None}}, "masks: Input should be a valid list"),
        ({"values": {"pose": POSE | {"rol_deg": 3}}}, "pose.rol_deg: Extra inputs"),
        ({"values": {"pose": POSE | {"altitude_m": float("nan")}}}, "pose.altitude_m"),
        ({"values": {"model": "other.onnx"}}, "'model' cannot be changed"),
        ({"use_file": ["source"]}, "'source' cannot be changed"),
        ({"values": {"masks": []}, "use_file": ["masks"]}, "a change names at least one key, and each key only once"),
        ({}, "a change names at least one key"),
        ({"values": {"masks": []}, "by": " \n"}, "by: "),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(tmp_path, fields, cause):
    assert refusal(start(tmp_path), **fields).startswith(f"bad request: {cause}")


def test_a_change_that_the_disk_does_not_take_is_not_applied(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    edit(manager := start(tmp_path), values={"masks": [LEFT]})
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fail)
        assert refusal(manager, values={"masks": []}).startswith("not stored")
        manager.reload(settings(tmp_path, pose=POSE))
        assert "No space left" in manager.fault
    manager.reload(settings(tmp_path, pose=POSE))
    assert (manager.fault, start(tmp_path).values) == (None, SetupValues(masks=[LEFT]))


def test_no_revision_comes_again_after_an_undo_or_a_wiped_state_folder(tmp_path):
    manager = start(tmp_path)
    revision = manager.describe().revision
    edit(manager, values={"masks": [LEFT]})
    edit(manager, "undo")
    assert refusal(manager, revision=revision, values={"masks": [WHOLE]}).startswith("stale")
    shutil.rmtree(tmp_path / "setup")
    assert refusal(start(tmp_path), revision=revision, values={"masks": [WHOLE]}).startswith("stale")


def test_the_history_is_bounded(tmp_path):
    manager = start(tmp_path)
    for heading in range(MAX_HISTORY):
        edit(manager, values={"pose": POSE | {"heading_deg": heading}})
    for _ in range(MAX_UNDOS):
        edit(manager, "undo")
    assert refusal(manager, "undo").startswith("nothing to undo")
    assert (manager.values.pose.heading_deg, len(manager.describe().history)) == (
        MAX_HISTORY - MAX_UNDOS - 1,
        MAX_HISTORY,
    )


@pytest.mark.parametrize("text", ["", VERSION_1.replace('n": 1', 'n": 2'), VERSION_1.replace("[1, 1]", "[7, 7]")])
def test_a_file_that_cannot_be_read_is_reported_and_kept(tmp_path, text):
    (tmp_path / "setup").mkdir()
    (tmp_path / "setup/cam0.json").write_text(text)
    manager = start(tmp_path)
    manager.reload(settings(tmp_path, masks=[LEFT]))
    assert (manager.values, "cannot read" in manager.describe().fault) == (SetupValues(masks=[LEFT]), True)
    edit(manager, values={"pose": POSE})
    assert (manager.fault, (tmp_path / "setup/cam0.json.damaged").read_text()) == (None, text)


def test_a_file_of_version_1_opens(tmp_path):
    (tmp_path / "setup").mkdir()
    (tmp_path / "setup/cam0.json").write_text(VERSION_1)
    manager = start(tmp_path)
    assert manager.values.masks == [[(0, 0), (1, 0), (1, 1)]]
    edit(manager, "undo")
    assert manager.values == SetupValues()


STEPS = st.tuples(
    st.sampled_from(["change", "use_file", "undo", "reload", "restart"]), st.sampled_from([LEFT, MIDDLE, WHOLE])
)


@given(st.lists(STEPS, max_size=12))
def test_any_order_of_changes_reloads_and_restarts_gives_what_a_plain_stack_gives(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("state")
    manager = start(folder, masks=[LEFT])
    stack = [LEFT]  # the file's mask, and then each change
    for action, mask in steps:
        if action == "reload":
            manager.reload(settings(folder, masks=[mask]))
        elif action == "restart":
            manager = start(folder, masks=[mask])
        if action in ("reload", "restart"):
            stack = stack if mask == stack[0] else [mask]
        elif action != "undo":
            edit(manager, **{"values": {"masks": [mask]}} if action == "change" else {"use_file": ["masks"]})
            new = mask if action == "change" else stack[0]
            stack += [new] if new != stack[-1] else []
        elif len(stack) > 1:
            edit(manager, "undo")
            stack.pop()
        assert (manager.values, bool(manager.describe().undoable)) == (SetupValues(masks=stack[-1:]), len(stack) > 1)
