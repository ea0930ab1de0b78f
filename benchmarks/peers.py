"""Run a peer on every few frames of a video: python peers.py NAME MODEL.onnx VIDEO EVERY

After each of those frames, it prints the boxes and its mean seconds a frame as JSON, and waits for a line of input.
This file needs only the peers, which are AGPL or depend on what is, so it can run in an environment of their own.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2

MIN_SCORE = 0.25
TILE_PX = 640

Predict = Callable[[Any], list[list[float]]]


def ultralytics(model: str | Path, size: tuple[int, int]) -> Predict:
    from ultralytics import YOLO

    yolo = YOLO(model, task="detect")
    settings = {"conf": MIN_SCORE, "device": "cpu", "verbose": False}
    return lambda frame: yolo.predict(frame, imgsz=max(size), **settings)[0].boxes.xyxy.tolist()


def openvino(model: str, size: tuple[int, int]) -> Predict:
    """Load Ultralytics' fastest CPU back end. OpenVINO chooses BF16 where the processor has it."""
    import onnx
    import openvino
    import yaml

    with tempfile.TemporaryDirectory(suffix="_openvino_model") as folder:
        openvino.save_model(openvino.convert_model(model), f"{folder}/model.xml", compress_to_fp16=False)
        notes = {entry.key: entry.value for entry in onnx.load(model).metadata_props}
        Path(folder, "metadata.yaml").write_text(yaml.safe_dump(notes))
        predict = ultralytics(folder, size)
        predict(cv2.UMat(size[1], size[0], cv2.CV_8UC3).get())  # it loads on first use
    return predict


def sahi(model: str, size: tuple[int, int]) -> Predict:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    detector = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=model, confidence_threshold=MIN_SCORE, device="cpu", image_size=TILE_PX
    )

    def predict(frame: Any) -> list[list[float]]:
        rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        result = get_sliced_prediction(rgb, detector, slice_height=TILE_PX, slice_width=TILE_PX, verbose=0)
        return [[float(side) for side in found.bbox.to_xyxy()] for found in result.object_prediction_list]

    return predict


def report(number: int, boxes: list[list[float]], seconds: float) -> None:
    print(json.dumps({"frame": number, "boxes": boxes, "seconds": seconds}), flush=True)
    sys.stdin.readline()


def main(name: str, model: str, video: str, every: str) -> None:
    capture = cv2.VideoCapture(video)
    frame = capture.read()[1]
    predict = {"Ultralytics": ultralytics, "OpenVINO": openvino, "SAHI": sahi}[name](model, frame.shape[1::-1])
    report(0, predict(frame), 0)
    decoding_s = predicting_s = 0.0
    for number in range(1, sys.maxsize):
        started = time.perf_counter()
        is_read, frame = capture.read()
        decoded = time.perf_counter()
        if not is_read:
            break
        decoding_s += decoded - started
        if number % int(every) == 0:
            boxes = predict(frame)
            predicting_s += time.perf_counter() - decoded
            # With OpenVINO, Ultralytics decodes the next frame while it waits.
            report(number, boxes, (predicting_s * int(every) + (name != "OpenVINO") * decoding_s) / number)


if __name__ == "__main__":
    main(*sys.argv[1:])
