"""Turn a checkpoint or a third-party ONNX file into a checked model file."""

import logging

from pydantic import ValidationError

from drone_edge.core.errors import InputError, describe
from drone_edge.core.options import Arch
from drone_edge.export.request import ExportRequest, ImportedModel
from drone_edge.export.verify import verify
from drone_edge.model.file import Model, refuse_impostor

log = logging.getLogger(__name__)


def export_model(request: ExportRequest) -> Model:
    """Convert the request's source to a model. Raise `DroneEdgeError` if their detections differ."""
    try:
        imported = _import(request)
        compared = verify(imported)
    except ValidationError as error:
        raise InputError(f"cannot export {request.source}: {describe(error)}") from None
    except (InputError, OSError) as error:
        raise InputError(f"cannot export {request.source}: {getattr(error, 'strerror', error)}") from None
    if compared:
        log.info("%d detections on test frames match the source's", compared)
    else:
        log.warning("neither the source nor the export detects anything on the test frames, so the check is weak")
    return imported.model


def _import(request: ExportRequest) -> ImportedModel:
    refuse_impostor(request.source)
    if request.source.suffix.lower() == ".onnx":
        from drone_edge.export.from_onnx import import_onnx

        if request.arch not in (None, Arch.YOLO):
            raise InputError("this --arch is for checkpoints; describe an ONNX file with --describe")
        return import_onnx(request)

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
    raise InputError("it is neither a RetinaNet nor MDDPE; export it to ONNX, and describe that with --describe")
