import json
import re
import subprocess

import onnx
import pytest
from PIL import Image

from drone_edge.core.errors import InputError
from drone_edge.model.file import STARTER, load_model
from tests.support.command import COMMAND
from tests.support.models import bright_box_model

# As the first release wrote it. Later releases must keep reading this very text.
FORMAT_1 = """{"format_version":1,"labels":["drone"],"normalisation":{"colours":"grey","mean":[0.0],"std":[255.0],
"padding":[0.0]},"size":[640,640],"size_step":32,"unscaled":true,"centred":true,
"head":{"coding":"centre_size","levels":[],"fitted_strides":false,
"delta_weights":[1.0,1.0,1.0,1.0],"logits":false,"every_class":false,"top_k":4096,"top_k_per_level":false,"clip":false,
"iou":0.5,"across_classes":false,"max_detections":300},"min_score":0.25,"states":[],"lag":1,"precision":"fp32",
"alert_confidence":0.25,"report":null}"""


def with_metadata(text):
    graph = bright_box_model().graph()
    onnx.helper.set_model_props(graph, {"drone_edge": text} if text else {})
    return graph.SerializeToString()


def changed(**fields):
    return with_metadata(json.dumps(json.loads(FORMAT_1) | fields))


def test_the_starter_is_a_small_valid_onnx_file_with_a_feature_diff():
    model = load_model()
    onnx.checker.check_model(model.data, full_check=True)
    assert STARTER.stat().st_size <= 2_000_000
    assert model.spec.size_step
    assert [function.name for function in model.graph().functions] == ["FeatureDiff"]
    assert b".py" not in model.data


def test_format_1_opens(tmp_path):
    (tmp_path / "m.onnx").write_bytes(with_metadata(FORMAT_1))
    assert load_model(tmp_path / "m.onnx").spec == bright_box_model().spec


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'\x10\0\0\0{"stride": 32}  ftrt', "a TensorRT engine; give the ONNX file"),
        (b"PK\x03\x04 archive/data.pkl", "a PyTorch checkpoint; convert it"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer; fetch"),
        (STARTER.read_bytes()[:5000], "cut short"),
        (b"", "holds no network"),
        (with_metadata(None), "unknown layout; convert it"),
        (with_metadata("{"), "Invalid JSON"),
        (changed(format_version=2), "format 2 and this release reads 1"),
        (changed(head={"coding": "deltas"}), "head: deltas and top_k_per_level need levels"),
        (changed(states=[{"input": "a", "output": "b", "channels": 1, "stride": 8}]), "lacks the tensors a, b"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(InputError, match=f"m.onnx: .*{message}"):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("command", ["detect photo.png --model", "export -o out.onnx"])
def test_a_model_that_does_not_fit_in_memory_gets_one_line(tmp_path, command):
    pytest.importorskip("onnxsim")
    Image.new("L", (64, 64)).save(tmp_path / "photo.png")
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(1_900_000_000)
    capped = ["prlimit", "--data=1000000000", COMMAND, *command.split(), "large.onnx"]
    result = subprocess.run(capped, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch(r"error: .*large.onnx: there is not enough memory for it\n", result.stderr)
