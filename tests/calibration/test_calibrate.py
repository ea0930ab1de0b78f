import json
import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.quantization.quant_utils import quantize_data
from PIL import Image

from drone_edge.calibration.data.clip import Label
from drone_edge.calibration.data.reader import read_set
from drone_edge.calibration.quantise import calibrate as calibrate_module
from drone_edge.calibration.quantise import sensitivity
from drone_edge.calibration.quantise.accuracy_check import AccuracyCheck
from drone_edge.calibration.quantise.calibration_frames import CalibrationFrames
from drone_edge.calibration.quantise.cross_layer_equalisation import equalise_across_layers
from drone_edge.calibration.quantise.observers import HistogramObserver, RangeCollector
from drone_edge.calibration.quantise.qdq import QdqQuantiser, weight_qdq
from drone_edge.calibration.quantise.score_probe import ScoreProbe
from drone_edge.calibration.quantise.sensitivity import rank_layers_by_sensitivity
from drone_edge.calibration.quantise.softmax import expand_softmaxes
from drone_edge.calibration.samples import Reservoir, Sample, spaced_samples
from drone_edge.calibration.scoring.matching import ClassMap
from drone_edge.camera.recording import read_frames
from drone_edge.core.errors import DroneEdgeError, InputError
from drone_edge.core.image import ImageBuffer
from drone_edge.core.options import CalibrationMethod
from drone_edge.inference.cpu.backend import open_session
from drone_edge.inference.detector import Detector
from drone_edge.model.file import Model, load_model
from drone_edge.model.precision import to_fp16
from drone_edge.synthetic.sky import SkyScene
from drone_edge.verification.policy import Policy
from tests.support.command import COMMAND, started
from tests.support.int8 import assert_follows_tensorrt_rules, quantised_on
from tests.support.media import square_video, wait_until
from tests.support.models import bright_box_model, contrast_model, frame_of
from tests.support.rtx import rtx_plan_bytes


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/model.onnx"


@pytest.mark.parametrize(
    "options", [["--method", method.value] for method in CalibrationMethod] + [["--augment", "--frames", 40]]
)
def test_a_harmless_quantisation_is_written_with_its_report(command, spots_model, spots_set, out, options, monkeypatch):
    monkeypatch.setattr("drone_edge.calibration.augment.grids.SQUARE_CELL", (64, 64))
    printed = command("calibrate", spots_model(), "--data", spots_set, "--check", spots_set, "-o", out, *options)
    model = load_model(out)
    assert_follows_tensorrt_rules(model)
    assert (model.spec.precision, model.spec.report["int8_share"], model.spec.report["frames"]) == ("int8", 1, 60)
    assert model.spec.report["recall"]["under 16 px"] == {"objects": 60, "found_by_fp32": 60, "found": 60}
    assert "100% of its convolution work" in printed
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("is_labelled", [True, False])
def test_the_layer_that_loses_small_objects_is_left_in_floating_point(
    command, spots_model, spots_set, out, is_labelled
):
    data = "--check" if is_labelled else "--data", spots_set
    command("calibrate", spots_model(outlier=100), *data, "--method", "minmax", "-o", out)
    report = load_model(out).spec.report
    assert "levels" in report["float_layers"]
    assert all(row["found"] == row["found_by_fp32"] for row in report["recall"].values())


def test_harm_to_small_objects_alone_is_refused_by_size(command, spots_model, spots_set, out, monkeypatch):
    monkeypatch.setattr(calibrate_module, "FLOAT_FRACTIONS", (0.1,))  # too little for the harmful layer
    with pytest.raises(
        DroneEdgeError, match=r"refused: .*recall of objects under 16 px falls by 100.0 points\. Use the model as it is"
    ) as error:
        command("calibrate", spots_model(outlier=100), "--check", spots_set, "--method", "minmax", "-o", out)
    assert error.value.exit_status == 1
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("good", [CalibrationMethod.PERCENTILE, CalibrationMethod.ENTROPY])
def test_by_default_the_method_that_passes_is_kept(command, spots_model, spots_set, out, monkeypatch, good):
    """The other methods are made to give ranges so wide that the small drones round to zero."""
    monkeypatch.setattr(HistogramObserver, "amax", lambda self, method: self.peak * (1 if method == good else 100))
    printed = command("calibrate", spots_model(), "--check", spots_set, "-o", out)
    report = load_model(out).spec.report
    assert (report["method"], report["int8_share"], report["frames"], report["faults"]) == (good.value, 1, 60, [])
    assert f"INT8 by {good.value}" in printed


def test_a_refusal_gives_the_figures_of_the_best_method(command, spots_model, spots_set, out, monkeypatch):
    factors = {CalibrationMethod.PERCENTILE: 100}
    monkeypatch.setattr(HistogramObserver, "amax", lambda self, method: self.peak * factors.get(method, 1000))
    monkeypatch.setattr(calibrate_module, "FLOAT_FRACTIONS", (0.1,))
    with pytest.raises(DroneEdgeError, match=r"refused: by percentile, .* points\. Use"):
        command("calibrate", spots_model(), "--check", spots_set, "-o", out)


@pytest.mark.parametrize(("second_error", "checks"), [(1.2, 2), (2, 1)])
def test_a_hopeless_method_is_checked_only_before_a_refusal(
    command, spots_model, spots_set, out, monkeypatch, second_error, checks
):
    factors = dict(zip(CalibrationMethod, (100, 200, 300), strict=True))
    errors = cycle([1, second_error, 9])
    checked = []
    monkeypatch.setattr(HistogramObserver, "amax", lambda self, method: self.peak * factors[method])
    monkeypatch.setattr(ScoreProbe, "error", lambda *_: next(errors))
    monkeypatch.setattr(calibrate_module, "rank_layers_by_sensitivity", lambda *_: [])
    monkeypatch.setattr(AccuracyCheck, "run", lambda *_, **__: checked.append(1) or {"faults": ["a loss"]})
    with pytest.raises(DroneEdgeError, match="refused"):
        command("calibrate", spots_model(), "--check", spots_set, "-o", out)
    assert len(checked) == checks + len(CalibrationMethod)


def test_a_size_with_one_drone_is_reported_as_not_judged(command, spots_model, spots_set, out, tmp_path):
    document = json.loads((spots_set / "labels.json").read_text())
    for image in document["images"]:
        image["file_name"] = str(spots_set / image["file_name"])
    for annotation in document["annotations"]:
        annotation["bbox"][2] += 30 * (annotation["image_id"] == 1 and annotation["bbox"][0] == 2)
    (tmp_path / "l.json").write_text(json.dumps(document))
    printed = command("calibrate", spots_model(), "--check", tmp_path / "l.json", "-o", out)
    report = load_model(out).spec.report
    assert report["recall"]["32 to 96 px"]["objects"] == 1
    assert report["too_few_to_judge"] == ["32 to 96 px", "96 px and over"]
    assert "Too few drones to judge these sizes: 32 to 96 px, 96 px and over" in printed


def test_a_clear_failure_stops_its_check_early(spots_model, spots_set):
    fp32 = Detector(spots_model(), device="cpu")
    samples = [Sample(frame.image, None, labels) for clip in read_set(spots_set) for frame, labels in clip.frames()]
    check = AccuracyCheck(fp32, samples, ClassMap(Policy.for_model(fp32.model.spec)))
    blind = Detector(spots_model(), device="cpu", min_score=0.8)
    assert check.run(blind, may_stop_early=True) == {
        "faults": ["recall of objects under 16 px falls by 100.0 points, judging by 12 frames"]
    }
    assert check.run(fp32, may_stop_early=True)["recall"]["under 16 px"]["found"] == 120


def test_objects_that_fp32_misses_do_not_hide_the_loss_of_all_that_it_finds(spots_model, spots_set):
    fp32 = Detector(spots_model(), device="cpu")
    unseen = (Label(36, 20, 40, 24, "drone"),) * 60
    frames = [pair for clip in read_set(spots_set) for pair in clip.frames()]
    samples = [Sample(frame.image, None, labels + unseen) for frame, labels in frames]
    check = AccuracyCheck(fp32, samples, ClassMap(Policy.for_model(fp32.model.spec)))
    report = check.run(Detector(spots_model(), device="cpu", min_score=0.8))
    assert report["recall"]["under 16 px"] == {"objects": 7320, "found_by_fp32": 120, "found": 0}
    assert report["faults"] == ["recall of objects under 16 px falls by 1.6 points"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_frames(spots_model, spots_set, out, number):
    (out.parent / ".partial.frames.old").mkdir()
    camera = "gst:videotestsrc is-live=true pattern=ball ! video/x-raw,width=96,height=64"
    with started(COMMAND, "calibrate", spots_model(), "--check", spots_set, "--camera", camera, "-o", out) as process:

        def holds_frames():
            with suppress(FileNotFoundError):
                links = Path(f"/proc/{process.pid}/fd").iterdir()
                return any(link.readlink().parent == out.parent and link.stat().st_size for link in links)

        wait_until(holds_frames, 90)
        process.send_signal(number)
        assert process.wait(60) == (143 if number == signal.SIGTERM else -9)
    assert not list(out.parent.iterdir())


_ATTENTION = """<ir_version: 9, opset_import: ["" : 17]>
g (float[1, 1, H, W] image) => (float[1, 4, N] boxes, float[1, 1, N] scores)
<int64[3] flat = {1, 1, -1}, float[1, 2] embed = {8, -8}, float[2] ones = {1, 1}, float[2, 1] out = {1, 0},
 float tiny = {0.001}, float most = {0.9}, float zero = {0}> {
    cells = %s
    row = Reshape (cells, flat)
    column = Transpose <perm = [0, 2, 1]> (row)
    tokens = MatMul (column, embed)
    normal = LayerNormalization (tokens, ones)
    keys = Transpose <perm = [0, 2, 1]> (normal)
    logits = MatMul (normal, keys)
    weights = Softmax (logits)
    mixed = MatMul (weights, tokens)
    small = Mul (mixed, tiny)
    joined = Add (tokens, small)
    raw = MatMul (joined, out)
    capped = Min (raw, most)
    scores = Transpose <perm = [0, 2, 1]> (capped)
    still = Mul (scores, zero)
    boxes = Concat <axis = 1> (still, still, still, still)
}"""


@pytest.mark.parametrize(
    ("precision", "patches"),
    [
        ("int8", "Conv <strides = [16, 16]> (image, mean)"),
        ("fp16", "AveragePool <kernel_shape = [16, 16], strides = [16, 16]> (image)"),
    ],
)
def test_a_transformer_calibrates(command, spots_model, spots_set, out, tmp_path, precision, patches):
    graph = onnx.parser.parse_model(_ATTENTION % patches)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.full((1, 1, 16, 16), 1 / 256, np.float32), "mean"))
    Model.from_graph(graph, load_model(spots_model()).spec).save(tmp_path / "t.onnx")
    command("calibrate", tmp_path / "t.onnx", "--check", spots_set, "--precision", precision, "-o", out)
    assert load_model(out).spec.report["recall"]["under 16 px"] == {"objects": 60, "found_by_fp32": 60, "found": 60}


def test_large_frames_are_calibrated_on_the_canvases_that_focus_makes(tmp_path):
    pixels = np.full((720, 1280), 20, np.uint8)
    pixels[300:306, 700:706] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    detector = Detector(contrast_model(), device="cpu", min_score=0.5)
    frames = CalibrationFrames(detector, 10, 10, tmp_path)
    frames.add_clips(read_set(tmp_path / "a.png"), [])
    (sample,) = frames.calibration_samples()
    (feed,) = RangeCollector(detector, []).feeds(sample)
    for number in range(2):
        live = detector.detect(frame_of(pixels, number))
    assert sample.plan.is_packed
    assert sample.plan == detector.last_plan
    np.testing.assert_array_equal(feed["image"], detector._selector.backend._inputs["image"])
    np.testing.assert_array_equal(sample.detect(detector), live.rows)


def test_the_layers_of_a_temporal_model_are_ranked():
    fp32 = Detector(load_model(), device="cpu")
    pixels = np.full((128, 128, 3), 180, np.uint8)
    pixels[60:66, 58:68] = 30
    sample = Sample(ImageBuffer.from_array(pixels), None, (Label(58, 60, 68, 66, "drone"),))
    quantiser = QdqQuantiser(fp32.model)
    collector = RangeCollector(fp32, quantiser.layer_inputs.values())
    collector.add(sample)
    amaxes = {name: observer.peak for name, observer in collector.observers.items()}
    layers = dict.fromkeys(list(quantiser.work_fractions)[:4], 0.25)
    spoilt = list(layers)[1]
    amaxes[quantiser.layer_inputs[spoilt]] *= 1000  # every value then rounds to zero
    assert rank_layers_by_sensitivity(fp32.model, amaxes, layers, ScoreProbe(fp32, [sample]))[0] == spoilt


def test_cached_outputs_do_not_change_the_errors_of_layers(monkeypatch):
    monkeypatch.setattr(sensitivity, "_GROUP_SIZE", 3)
    fp32 = Detector(load_model(), device="cpu", min_score=0.001)
    sample = Sample(ImageBuffer.from_array(SkyScene((320, 192)).render(5)), None, (Label(58, 60, 68, 66, "drone"),))
    quantiser = QdqQuantiser(fp32.model)
    collector = RangeCollector(fp32, quantiser.layer_inputs.values())
    collector.add(sample)
    amaxes = {name: 20 * observer.peak for name, observer in collector.observers.items()}
    layers = list(quantiser.work_fractions)
    probe = ScoreProbe(fp32, [sample])
    expected = []
    for layer in layers:
        proto = fp32.model.graph()
        sensitivity._add_switches(proto.graph, [layer], amaxes)
        feeds = [feed | {f"{layer}/is_int8": np.array(True)} for feed in probe.feeds]
        expected.append(probe.error(open_session(proto.SerializeToString()), feeds))
    assert np.median(expected) > 1e-6
    assert list(sensitivity._layer_errors(fp32.model, amaxes, layers, probe)) == pytest.approx(expected, 0.02, 1e-8)


@pytest.mark.parametrize(("operator", "axis"), [("Conv", 0), ("ConvTranspose", 1)])
def test_weights_round_as_in_onnx_runtimes_quantiser(operator, axis):
    kernel = np.random.default_rng(0).normal(size=(4, 6, 3, 3)).astype(np.float32)
    qdq = weight_qdq(onnx.helper.make_node(operator, ["x", "w"], ["y"]), onnx.numpy_helper.from_array(kernel, "w"))
    levels, scales, _ = map(onnx.numpy_helper.to_array, qdq.constants)
    for channel, scale in enumerate(scales):
        _, expected_scale, expected = quantize_data(kernel.take(channel, axis), onnx.TensorProto.INT8, symmetric=True)
        assert scale == expected_scale
        np.testing.assert_array_equal(levels.take(channel, axis), expected)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("axis", [1, -2])
def test_an_expanded_softmax_gives_the_same_values(opset, axis):
    graph = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : {opset}]>
        g (float[1, 16, 4, 9] x) => (float[1, 16, 4, 9] y) {{ y = Softmax <axis = {axis}> (x) }}""")
    model = Model.from_graph(graph, load_model().spec)
    expanded = expand_softmaxes(model)
    feed = {"x": np.random.default_rng(0).normal(100, 5, (1, 16, 4, 9)).astype(np.float32)}
    assert "Softmax" not in [node.op_type for node in expanded.graph().graph.node]
    np.testing.assert_allclose(*(open_session(each.data).run(None, feed) for each in (expanded, model)), atol=1e-6)


def test_fp16_is_checked_too(command, spots_model, spots_set, out):
    command("calibrate", spots_model(), "--data", spots_set, "--precision", "fp16", "-o", out)
    assert (load_model(out).spec.precision, load_model(out).spec.report["faults"]) == ("fp16", [])
    with pytest.raises(DroneEdgeError, match="too large for FP16"):
        command("calibrate", spots_model(outlier=1e6), "--data", spots_set, "--precision", "fp16", "-o", out)


def test_a_model_that_was_exported_in_fp16_is_refused_for_int8(command, spots_model, spots_set, out, tmp_path):
    model = load_model(spots_model())
    to_fp16(graph := model.graph())
    Model.from_graph(graph, model.spec).save(tmp_path / "half.onnx")
    with pytest.raises(InputError, match="weights are FP16"):
        command("calibrate", tmp_path / "half.onnx", "--check", spots_set, "-o", out)


def test_a_camera_adds_its_varied_frames(command, spots_model, spots_set, out):
    camera = "gst:videotestsrc is-live=true pattern={} ! video/x-raw,width=96,height=64"
    counts = []
    for pattern in ("black", "ball"):
        options = "--camera", camera.format(pattern), "--camera-seconds", 1, "--check", spots_set
        command("calibrate", spots_model(), *options, "-o", out)
        counts.append(load_model(out).spec.report["calibration_frames"])
    assert counts[0] == 61 < counts[1]


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("empty", InputError, "holds no images or videos"),
        ("corrupt", InputError, r"cannot read .*7\.png"),
        ("few", DroneEdgeError, "too few objects to judge: FP32 finds 44"),
        ("sky", DroneEdgeError, "0 calibration frames show a target"),
        ("interrupted", None, None),
    ],
)
def test_trouble_is_named_and_leaves_no_file(
    command, spots_model, spots_set, out, tmp_path, monkeypatch, trouble, error, message
):
    data = tmp_path / "data"
    data.mkdir()
    for path in sorted(spots_set.glob("*.png"))[: {"empty": 0, "few": 44}.get(trouble, 120)]:
        shutil.copy(path, data)
        if trouble == "sky":
            Image.new("L", (96, 64)).save(data / path.name)
    if trouble == "corrupt":
        (data / "7.png").write_bytes((data / "7.png").read_bytes()[:60])
    if error:
        with pytest.raises(error, match=message):
            command("calibrate", spots_model(), "--data", data, "-o", out)
    else:
        monkeypatch.setattr(RangeCollector, "add", lambda *_: signal.raise_signal(signal.SIGINT))
        command("calibrate", spots_model(), "--data", data, "-o", out)
    assert not list(out.parent.iterdir())


def test_no_frame_both_calibrates_and_checks(tmp_path):
    clips = read_set(square_video(tmp_path / "a.webm", seconds=4.5))
    frames = CalibrationFrames(Detector(bright_box_model(), device="cpu"), 100, 100, tmp_path)
    frames.add_clips(clips, None)
    calibrating, checking = (
        {s.image.data.tobytes() for s in part} for part in (frames.calibration_samples(), frames.check_samples)
    )
    assert min(len(calibrating), len(checking)) >= 7
    assert not calibrating & checking


def test_a_temporal_model_gets_the_frame_that_it_would_get_live():
    frames = [frame_of(np.full((4, 4), number, np.uint8), number) for number in range(20)]
    samples = spaced_samples(((frame, None) for frame in frames), load_model().spec, labelled=False)
    assert [(s.image.data[0], s.earlier and s.earlier.data[0]) for _, s in samples] == [(0, None), (8, 4), (16, 12)]


def test_calibration_and_the_live_path_make_the_same_tensor(tmp_path):
    Image.fromarray(SkyScene((640, 360)).render(5)).save(tmp_path / "a.jpg")
    (frame,), detector = read_frames(tmp_path / "a.jpg"), Detector(load_model(), device="cpu", scan="whole")
    ((_, sample),) = spaced_samples(read_set(tmp_path / "a.jpg")[0].frames(), detector.model.spec, labelled=False)
    (feed,) = RangeCollector(detector, []).feeds(sample)
    detector.detect(frame, live := [])
    np.testing.assert_array_equal(feed["image"], detector._selector.backend._inputs["image"])
    np.testing.assert_array_equal(open_session(detector.model.data).run(["scores"], feed)[0][0], live[0][1])


def test_scores_joined_with_large_coordinates_survive():
    graph = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        g (float[1, 3, 1, 2] image) => (float[1, 4, 2] boxes, float[1, 1, 2] scores)
        <float[1, 3, 1, 1] w = {1, 0, 0}, float[1, 4, 2] far = {0, 630, 0, 630, 9, 640, 9, 640},
         int64[3] flat = {1, 1, 2}, int64[2] parts = {4, 1}> {
            raw = Conv (image, w)
            row = Reshape (raw, flat)
            joined = Concat <axis = 1> (far, row)
            boxes, scores = Split <axis = 1> (joined, parts)
        }""")
    spec = bright_box_model(any_size=False).spec
    model = Model.from_graph(
        graph, spec.model_copy(update={"size": (2, 1), "normalisation": type(spec.normalisation)()})
    )
    image = np.array([0.3, 0.9] * 3, np.float32).reshape(1, 3, 1, 2)
    session = open_session(QdqQuantiser(model).quantise({"image": 1}, ["raw"]).data)
    np.testing.assert_allclose(session.run(["scores"], {"image": image})[0].ravel(), [0.3, 0.9], atol=0.005)


def test_equalising_changes_the_weights_but_not_the_scores():
    source, sample = (
        Detector(load_model(), device="cpu"),
        Sample(ImageBuffer.from_array(SkyScene((320, 192)).render(5)), None, ()),
    )
    balanced, heads = equalise_across_layers(source, [sample]), []
    for detector in (source, Detector(balanced, device="cpu")):
        sample.detect(detector, heads)
    assert balanced.data != source.model.data
    np.testing.assert_allclose(heads[1][1], heads[0][1], atol=1e-4)


def test_the_starter_quantises_and_builds(tmp_path):
    model = quantised_on(load_model(), SkyScene((320, 192)).render(5))
    assert "FeatureDiff" in [node.op_type for node in model.graph().graph.node]
    model.save(tmp_path / "m.onnx")
    assert rtx_plan_bytes(tmp_path / "m.onnx", precision="int8")


@given(seed=st.integers(0, 2**32))
def test_limits_do_not_depend_on_the_order_of_growth(seed):
    rng, observer = np.random.default_rng(seed), HistogramObserver()
    tensors = [rng.normal(0, 10.0 ** rng.uniform(-3, 3), 4000).astype(np.float32) for _ in range(5)]
    for tensor in tensors:
        observer.observe(tensor)
    assert observer.amax(CalibrationMethod.MIN_MAX) == np.abs(tensors).max()
    assert observer.amax(CalibrationMethod.PERCENTILE) == pytest.approx(np.abs(tensors).max(), rel=0.005)


@pytest.mark.parametrize("method", [CalibrationMethod.PERCENTILE, CalibrationMethod.ENTROPY])
def test_an_outlier_sets_only_the_min_max_range(method):
    rng, observer = np.random.default_rng(0), HistogramObserver()
    for _ in range(40):
        observer.observe(rng.normal(size=8000).astype(np.float32))
    observer.observe(np.float32([15]))
    assert 2.5 < observer.amax(method) < 8


def test_a_peak_on_the_edge_of_a_bin_is_counted():
    observer = HistogramObserver()
    observer.observe(np.float32([1, 100] * 500))
    assert observer.amax(CalibrationMethod.PERCENTILE) == 100


def test_a_reservoir_draws_from_all_that_it_is_offered(tmp_path):
    reservoir, sample = Reservoir(50, tmp_path), Sample(ImageBuffer.from_array(np.zeros((1, 1), np.uint8)), None, None)
    for number in range(1000):
        reservoir.offer(replace(sample, labels=number))
    assert len({s.labels for s in reservoir}) == 50
    assert np.mean([s.labels for s in reservoir]) == pytest.approx(500, abs=100)
