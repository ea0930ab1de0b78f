"""Recognise an ONNX file that does not state its layout, as far as its shapes and values allow."""

import onnx

from drone_edge.core.errors import InputError
from drone_edge.export import normalisations as known
from drone_edge.export.layouts import Layout, LayoutFinder
from drone_edge.export.proof.reading import Reading, to_input
from drone_edge.export.remove_nms import RemovedNms
from drone_edge.export.source import SourceRunner
from drone_edge.model.description import Description, InputLayout
from drone_edge.model.detr import padded_black
from drone_edge.model.graph import element_type, fed_inputs, has_operator, stated_shape
from drone_edge.plugins.preprocess import Normalisation
from drone_edge.synthetic.sky import SkyScene

_USUAL_SIZE = (640, 640)


def possible_readings(
    graph: onnx.GraphProto, source: SourceRunner, labels: tuple[str, ...], nms: RemovedNms | None
) -> list[Reading]:
    """Return every reading that the file could have, the most usual first."""
    inputs, image = _input_layout(graph)
    shape = stated_shape(image)[-3:]
    channels, height, width = (shape[2], *shape[:2]) if inputs.channels_last else shape
    is_dynamic = not (height and width)
    size = _USUAL_SIZE if is_dynamic else (width, height)
    only: list[Normalisation] = []
    if channels == 1:
        only = [known.GREY_LEVELS] if element_type(image) == "uint8" else [known.GREY_OVER_255, known.GREY_LEVELS]
    elif element_type(image) == "uint8":
        only = [known.RGB_LEVELS, known.BGR_LEVELS]

    sample = to_input(SkyScene(size).render(5), only[0] if only else known.RGB_OVER_255)
    outputs = source.run(inputs, sample)
    layouts = LayoutFinder(graph, outputs, size, len(labels)).layouts(nms)
    if not layouts:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in outputs.items())
        advice = "check --labels, or describe it with --describe"
        if all(array.ndim == 5 for array in outputs.values()):
            advice = "they lack their anchors, so export it again with its decoding (YOLOv7's --grid)"
        raise InputError(f"with {len(labels)} labels, its outputs fit no known layout: {shapes}; {advice}")

    def reading(layout: Layout, normalisation: Normalisation) -> Reading:
        takes_any_size = is_dynamic and not layout.stretched
        description = Description(
            labels=labels,
            normalisation=padded_black(normalisation) if layout.stretched else normalisation,
            size=size,
            size_step=max([32, *(level.stride for level in layout.head.levels)]) if takes_any_size else None,
            unscaled=takes_any_size,
            centred=layout.centred and normalisation != known.BGR_LEVELS,  # YOLOX takes those, in any layout
            stretched=layout.stretched,
            head=layout.head,
            min_score=layout.min_score,
            precision="int8" if has_operator(graph, "QuantizeLinear") else "fp32",
            tensors=layout.tensors.model_copy(update=dict(inputs)),
        )
        alike = (each for each in only or layout.normalisations if _is_scaled(each) == _is_scaled(normalisation))
        return Reading(layout.name, description, is_usual=normalisation == next(alike))

    return [reading(layout, normalisation) for layout in layouts for normalisation in only or layout.normalisations]


def _is_scaled(normalisation: Normalisation) -> bool:
    return max(normalisation.std) > 1


def _input_layout(graph: onnx.GraphProto) -> tuple[InputLayout, onnx.ValueInfoProto]:
    """Return the role of each input, and the image's input."""
    inputs = {tensor.name: tensor for tensor in fed_inputs(graph)}
    size_input = "orig_target_sizes" if "orig_target_sizes" in inputs else None
    mask_input = "pixel_mask" if "pixel_mask" in inputs else None
    images = [tensor for name, tensor in inputs.items() if name not in (size_input, mask_input)]
    if len(images) != 1 or len(stated_shape(images[0])) not in (3, 4):
        raise InputError(f"its inputs fit no known layout: {', '.join(inputs)}; describe it with --describe")
    channels_last = stated_shape(images[0])[-1] in (1, 3)
    return InputLayout(channels_last=channels_last, size_input=size_input, mask_input=mask_input), images[0]
