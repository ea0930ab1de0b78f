import numpy as np
import onnx
import pytest

from drone_edge.core.errors import InputError
from tests.support.opsets import GROUP_NORM, small_yolo, versions
from tests.support.oracles import assert_same


@pytest.mark.parametrize(("opset", "is_readable"), [(22, True), (99, False)])
def test_a_new_source_is_exported_at_opset_20(tmp_path, export, detect, caplog, opset, is_readable):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    onnx.save(small_yolo(17, 8), tmp_path / "old.onnx")
    onnx.save(small_yolo(opset, 11), tmp_path / "new.onnx")
    model = export(tmp_path / "new.onnx")
    assert versions(onnx.load(model)) == ({20}, 9)
    assert ("compared with a lowered copy" in caplog.text) != is_readable
    assert_same(detect(model, pixels), detect(tmp_path / "old.onnx", pixels), at_least=3)


def test_a_source_that_cannot_be_lowered_is_refused(tmp_path, export):
    onnx.save(small_yolo(21, 10, GROUP_NORM), tmp_path / "new.onnx")
    with pytest.raises(InputError, match=r"GroupNormalization.*again with opset 20"):
        export(tmp_path / "new.onnx")
    assert not (tmp_path / "exported.onnx").exists()
