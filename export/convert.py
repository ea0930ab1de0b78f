"""Turn a checkpoint or a third-party ONNX file into a checked model file."""

import logging
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from drone_edge.core.errors import InputError
from drone_edge.core.options import Arch
from drone_edge.export.from_onnx import import_onnx
from drone_edge.export.from_ultralytics import find_yolo, run_yolo_export
from drone_edge.export.normalisations import as_toml
from drone_edge.export.proof.judge import Judge, Proof
from drone_edge.export.proof.picture import draw_findings
from drone_edge.export.proof.reading import Reading
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.source import SourceRunner
from drone_edge.export.verify import verify
from drone_edge.model.checkpoints import conversion_advice, pickled_framework
from drone_edge.model.description import BoxSlice, Description, ScoreSlice, TensorLayout
from drone_edge.model.file import Model, naming_failures, refuse_impostor
from drone_edge.model.spec import BOXES, SCORES

log = logging.getLogger(__name__)

_OWN_LAYOUT = TensorLayout(anchors_last=True, boxes=BoxSlice(output=BOXES), scores=ScoreSlice(output=SCORES))


@dataclass(frozen=True)
class Export:
    """A model that has passed the checks, and a picture of what it found."""

    model: Model
    picture: Image.Image


def export_model(request: ExportRequest) -> Export:
    """Convert the request's source. Raise `DroneEdgeError` unless it is read rightly and detects as its source does."""
    with naming_failures(f"cannot export {request.source}"):
        imported, proof = _import(request)
        compared = verify(imported, proof.scenes[:1])
        picture = draw_findings(imported.model, proof.scenes)
    _log_proof(proof)
    log.info("%d detections match the source's", compared)
    return Export(imported.model, picture)


def _log_proof(proof: Proof) -> None:
    evidence = proof.evidence
    normalisation = as_toml(evidence.reading.description.normalisation)
    log.info("read as %s, with normalisation = %s", evidence.reading.name, normalisation)
    if evidence.fault:
        log.warning("it is not shown to work: on %s, %s; give --check a picture to try", proof.pictures, evidence.fault)
        return
    found = ", ".join(f"{count} {label}" for label, count in Counter(evidence.labels).most_common())
    log.info("on %s, its boxes follow what it finds: %s", proof.pictures, found)


def _import(request: ExportRequest) -> tuple[ImportedModel, Proof]:
    refuse_impostor(request.source)
    if request.check and not request.check.exists():
        raise InputError(f"--check names {request.check}, which does not exist")
    framework = pickled_framework(request.source)
    if framework == "yolov5":
        raise InputError(conversion_advice(request.source))
    if framework is None and request.source.suffix.lower() != ".onnx":
        imported = _import_checkpoint(request)
        return imported, _prove_checkpoint(imported.model, request)
    if request.arch not in (None, Arch.YOLO):
        raise InputError("this --arch is for checkpoints; describe an ONNX file with --describe")
    if framework is None:
        return import_onnx(request)
    find_yolo()
    if not request.may_run_code():
        raise InputError("`yolo export` would run the code in it; if you trust the file, add --trust")
    with tempfile.TemporaryDirectory() as folder:
        return import_onnx(replace(request, source=run_yolo_export(request.source, Path(folder))))


def _import_checkpoint(request: ExportRequest) -> ImportedModel:
    from drone_edge.export.checkpoint import read_weights
    from drone_edge.export.from_mddpe import import_mddpe, is_mddpe
    from drone_edge.export.from_retinanet import import_retinanet, is_retinanet

    request.reject_options("a checkpoint", "describe")
    weights = read_weights(request.source)
    log.info("tracing the network; a large one takes a minute or two")
    if request.arch == Arch.RETINANET or (request.arch is None and is_retinanet(weights)):
        return import_retinanet(request, weights)
    if request.arch == Arch.MDDPE or (request.arch is None and is_mddpe(weights)):
        return import_mddpe(request, weights)
    raise InputError("it is neither a RetinaNet nor MDDPE; export it to ONNX with its own tools, and export that file")


def _prove_checkpoint(model: Model, request: ExportRequest) -> Proof:
    """Test what a checkpoint does not record, such as its anchors, on the traced network."""
    description = Description(**dict(model.spec), tensors=_OWN_LAYOUT)
    judge = Judge(SourceRunner(model.graph()), description, request.check)
    return judge.prove(
        Reading("a checkpoint", description, has_given_anchors=True), "correct the anchors and the other options"
    )
