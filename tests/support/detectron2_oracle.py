"""Run by Detectron2's own Python: FOLDER holds config.yaml and pixels.npy, and gains weights and detections."""

import sys
from pathlib import Path

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from tests.support.weights import rescale_weights

folder = Path(sys.argv[1])
config = get_cfg()
config.merge_from_file(str(folder / "config.yaml"))
config.MODEL.DEVICE = "cpu"
(folder / "dumped.yaml").write_text(config.dump())
torch.manual_seed(0)
network = build_model(config)
pixels = np.load(folder / "pixels.npy")
pixels = pixels[..., ::-1] if config.INPUT.FORMAT == "BGR" else pixels
inputs = [{"image": torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32))}]
rescale_weights(network, lambda: network(inputs), {"cls_score": (-6, 1), "bbox_pred": (0, 0.2)})
DetectionCheckpointer(network, str(folder)).save("model_final", iteration=1)
with torch.no_grad():
    found = network(inputs)[0]["instances"]
np.save(folder / "found.npy", torch.column_stack([found.pred_boxes.tensor, found.scores, found.pred_classes]))
