"""Train the package's track verifier: python -m starter.verifier.train CLIPS.json STILLS.json"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from drone_edge.calibration.data.clip import Clip
from drone_edge.calibration.data.reader import read_labelled_set
from drone_edge.export.simplify import simplify
from drone_edge.export.trace import OPSET
from drone_edge.inference.detector import Detector
from drone_edge.model.file import load_model
from drone_edge.plugins.track_crops import CROP_PX
from drone_edge.verification.network import INPUTS, VERIFIER
from drone_edge.verification.sampler import CROPS, PATH_SAMPLES
from starter.verifier import backgrounds, paths, sprites, stacks, tracks
from starter.verifier.fit import fit
from starter.verifier.network import VerifierModule

APPEARANCE_STEPS = 38_000
FLIGHT_STEPS = 5_000
SPRITE_COUNTS = (6000, 3500, 1500, 1200, 800)  # for each of `VERIFIER_CLASSES`
# Both are below the starter's own minimum score, to gather more clutter.
TRACK_MIN_SCORE = 0.15
HARD_NEGATIVE_MIN_SCORE = 0.08


def train(clips: list[Clip], stills: list[Clip], rng: np.random.Generator) -> VerifierModule:
    """Gather tracks, backgrounds and hard negatives with the starter model, and train both classifiers on them."""
    with Detector(load_model(), min_score=TRACK_MIN_SCORE) as detector:
        recorded = [track for clip in clips for track in tracks.record_tracks(clip, detector)]
    images = [*backgrounds.from_clips([*clips, *stills]), *backgrounds.generate(rng)]
    with Detector(load_model(), min_score=HARD_NEGATIVE_MIN_SCORE) as detector:
        negatives = [patch for image in images * 2 for patch in backgrounds.find_hard_negatives(image, detector, rng)]
    sprites_by_class = [
        [sprites.generate(class_id, rng) for _ in range(count)] for class_id, count in enumerate(SPRITE_COUNTS)
    ]
    network = VerifierModule()
    fit(network.flight, paths.PathGenerator(recorded).generate, FLIGHT_STEPS, rng)
    stack_generator = stacks.CropStackGenerator(recorded, sprites_by_class, images, negatives)
    fit(network.appearance, stack_generator.generate, APPEARANCE_STEPS, rng, stacks.augment)
    return network


def export(network: VerifierModule, output: Path) -> None:
    """Write the network as an ONNX file that takes any number of tracks."""
    examples = torch.zeros(2, CROPS, CROP_PX, CROP_PX), torch.zeros(2), torch.zeros(2, PATH_SAMPLES, 5)
    names = {"input_names": list(INPUTS), "output_names": ["evidence"]}
    sizes = [{0: "tracks"}, *[{0: torch.export.Dim.DYNAMIC}] * 2]
    exported = torch.onnx.export(
        network.eval(), examples, **names, dynamic_shapes=sizes, opset_version=OPSET, verbose=False
    )
    onnx.save(simplify(exported.model_proto), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="halmstad/train.json, or a fold of it")
    parser.add_argument("stills", type=Path, help="sky_stills/labels.json")
    parser.add_argument("--output", type=Path, default=VERIFIER.resolve())
    args = parser.parse_args()
    cv2.setNumThreads(0)
    torch.manual_seed(0)
    network = train(read_labelled_set(args.clips), read_labelled_set(args.stills), np.random.default_rng(0))
    export(network, args.output)


if __name__ == "__main__":
    main()
