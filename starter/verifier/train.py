"""Train the package's track verifier: python -m starter.verifier.train CLIPS.json STILLS.json"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.export.simplify import simplified
from drone_edge.export.trace import OPSET
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.verification.crops import CROP_PX
from drone_edge.verification.sampler import CROPS, PATH_SAMPLES
from drone_edge.verification.verifier import INPUTS, VERIFIER
from starter.verifier import paths, scenes, stacks, subjects, tracks
from starter.verifier.fit import fit
from starter.verifier.network import Verifier

APPEARANCE_STEPS, FLIGHT_STEPS = 38_000, 5_000
DRAWN = (6000, 3500, 1500, 1200, 800)  # of each kind
FOLLOW_SCORE, DECOY_SCORE = 0.15, 0.08  # below the starter's own, to gather more clutter


def train(clips: list[Clip], stills: list[Clip], rng: np.random.Generator) -> Verifier:
    with Detector(load_model(), min_score=FOLLOW_SCORE) as detector:
        filmed = [track for clip in clips for track in tracks.follow(clip, detector)]
    backgrounds = [*scenes.emptied([*clips, *stills]), *scenes.generate(rng)]
    with Detector(load_model(), min_score=DECOY_SCORE) as detector:
        decoys = [patch for scene in backgrounds * 2 for patch in scenes.decoys(scene, detector, rng)]
    drawn = [[subjects.draw(kind, rng) for _ in range(count)] for kind, count in enumerate(DRAWN)]
    network = Verifier()
    fit(network.flight, paths.Composer(filmed).sample, FLIGHT_STEPS, rng)
    composer = stacks.Composer(filmed, drawn, backgrounds, decoys)
    fit(network.appearance, composer.sample, APPEARANCE_STEPS, rng, stacks.vary)
    return network


def export(network: Verifier, output: Path) -> None:
    examples = torch.zeros(2, CROPS, CROP_PX, CROP_PX), torch.zeros(2), torch.zeros(2, PATH_SAMPLES, 5)
    names = {"input_names": list(INPUTS), "output_names": ["evidence"]}
    sizes = [{0: "tracks"}, *[{0: torch.export.Dim.DYNAMIC}] * 2]
    exported = torch.onnx.export(
        network.eval(), examples, **names, dynamic_shapes=sizes, opset_version=OPSET, verbose=False
    )
    onnx.save(simplified(exported.model_proto), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="halmstad/train.json, or a fold of it")
    parser.add_argument("stills", type=Path, help="sky_stills/labels.json")
    parser.add_argument("--output", type=Path, default=VERIFIER.resolve())
    args = parser.parse_args()
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    export(train(read_labelled_set(args.clips), read_labelled_set(args.stills), np.random.default_rng(0)), args.output)


if __name__ == "__main__":
    main()
