"""Train the shipped models from the public data, one stage at a time: detector, verifier, and then decision."""

import argparse
import logging
from functools import partial
from pathlib import Path

import numpy as np
import torch

from drone_edge.model.file import STARTER, Model
from drone_edge.starter.checkpoint import DETECTOR_FILE, VERIFIER_FILE, Network, load_weights, save_weights
from drone_edge.starter.detector import examples as detector_examples
from drone_edge.starter.detector.export import export_detector
from drone_edge.starter.detector.network import StarterNetwork
from drone_edge.starter.fit import fit
from drone_edge.starter.public_data import load_public_data
from drone_edge.starter.synthesis.library import Library
from drone_edge.starter.verifier.calibration import choose_thresholds, fit_decision, observe
from drone_edge.starter.verifier.examples import AppearanceExamples
from drone_edge.starter.verifier.network import VerifierModule
from drone_edge.starter.verifier.paths import PathGenerator
from drone_edge.starter.verifier.tracks import record_tracks
from drone_edge.verification.file import SHIPPED, Thresholds, VerifierFile, VerifierSpec

FLIGHT_TIME_FRACTION = 0.08


def train_detector(data: Path, folder: Path, minutes: float) -> None:
    """Train the detector."""
    library = _library(data, is_held_out=False)
    network = _resumed(StarterNetwork(), folder / DETECTOR_FILE)
    generate = partial(detector_examples.generate, library)
    fit(network, network.loss, generate, rate=5e-3, seconds=60 * minutes, batch_size=384)
    save_weights(network, folder / DETECTOR_FILE)


def train_verifier(data: Path, folder: Path, minutes: float) -> None:
    """Train the verifier's classifiers, on the detector's tracks among other things."""
    library = _library(data, is_held_out=False)
    tracks = record_tracks(library.footage, _detector(folder))
    path = folder / VERIFIER_FILE
    verifier = _resumed(VerifierModule(is_pretrained=not path.exists()), path)
    if path.exists():
        verifier.appearance.freeze_outline()
    flight_s = 60 * minutes * FLIGHT_TIME_FRACTION
    flight = verifier.flight
    fit(flight, flight.loss, PathGenerator(tracks).generate, rate=5e-3, seconds=flight_s, batch_size=1024)
    appearance = verifier.appearance
    if not torch.cuda.is_available():
        appearance.freeze_general_layers()
    generate = AppearanceExamples(library, tracks).generate
    appearance_s = 60 * minutes - flight_s
    fit(appearance, appearance.loss, generate, rate=3e-3, seconds=appearance_s, batch_size=768, pretrained_factor=0.04)
    save_weights(verifier, path)


def train_decision(data: Path, folder: Path, _minutes: float) -> None:
    """Fit the verifier's decision and thresholds, and write both model files."""
    library = _library(data, is_held_out=True)
    held_out = [each for _, pool in load_public_data(data, is_held_out=True, is_thinned=False) for each in pool]
    detector = _detector(folder)
    verifier = load_weights(VerifierModule(), folder / VERIFIER_FILE)
    unset = Thresholds(alert=0, veto=0)
    draft = VerifierFile.from_graph(verifier.graph(), VerifierSpec(low=unset, medium=unset, high=unset))
    paths = PathGenerator(record_tracks([each for each in library.footage if not each.is_photo], detector))
    observations = observe(draft.embedded_in(detector), held_out, library, paths)
    verifier.decision = fit_decision(observations)
    save_weights(verifier, folder / VERIFIER_FILE)
    load_weights(verifier, folder / VERIFIER_FILE)  # as they were rounded
    spec = choose_thresholds(verifier.decision, observations)
    (folder / SHIPPED.name).write_bytes(VerifierFile.from_graph(verifier.graph(), spec).data)
    detector.save(folder / STARTER.name)


STAGES = {"detector": train_detector, "verifier": train_verifier, "decision": train_decision}


def _library(data: Path, *, is_held_out: bool) -> Library:
    return Library(load_public_data(data, is_held_out=is_held_out), np.random.default_rng(0))


def _resumed(network: Network, path: Path) -> Network:
    """Go on from the weights that the folder already holds, if it does."""
    return load_weights(network, path).train() if path.exists() else network


def _detector(folder: Path) -> Model:
    return export_detector(load_weights(StarterNetwork(), folder / DETECTOR_FILE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("data", type=Path, help="holds halmstad/, field/, field_stills/ and sky_stills/")
    parser.add_argument("folder", type=Path, help="for the weights and the model files")
    parser.add_argument("--minutes", type=float, default=6, help="of training, for the detector or the verifier")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("drone_edge").setLevel(logging.INFO)
    torch.manual_seed(0)
    args.folder.mkdir(parents=True, exist_ok=True)
    STAGES[args.stage](args.data, args.folder, args.minutes)


if __name__ == "__main__":
    main()
