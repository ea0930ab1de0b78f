"""The kinds of engine, from best to worst, and the graph that makes each."""

from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper, inliner

from drone_edge.inference.tensorrt.backend import COUNTS, DETECTIONS, LIMITS
from drone_edge.model.file import Model
from drone_edge.model.graph import fix_size, plugin_nodes, refill
from drone_edge.model.precision import remove_quantisation, to_fp16
from drone_edge.model.spec import BOXES, SCORES, Precision
from drone_edge.plugins import PLUGIN_NAMESPACE, PLUGIN_VERSION
from drone_edge.plugins.head import SizedHead


@dataclass(frozen=True)
class Variant:
    """One kind of engine: its precision, and whether it uses the plugins."""

    precision: Precision
    plugins: bool

    def __str__(self) -> str:
        return f"{self.precision.upper()} {'with' if self.plugins else 'without'} plugins"


def variants_to_try(precision: Precision) -> list[Variant]:
    """List the variants to try, starting at `precision`. FP32 comes last, for a network that overflows FP16."""
    order: list[Precision] = ["int8", "fp16", "fp32"]
    return [Variant(each, plugins) for each in order[order.index(precision) :] for plugins in (True, False)]


def source_for(model: Model, variant: Variant) -> Model:
    """Return the model that the engine is built from and checked against. Only INT8 keeps the Q/DQ nodes."""
    if model.spec.precision != "int8" or variant.precision == "int8":
        return model
    graph = model.graph()
    remove_quantisation(graph)
    return Model.from_graph(graph, model.spec.model_copy(update={"precision": "fp32"}))


def engine_graph(model: Model, sized: SizedHead, variant: Variant) -> onnx.ModelProto:
    """Return the ONNX graph to build. The raw heads stay outputs even with the NMS plugin, so they can be checked."""
    graph = model.graph()
    fix_size(graph, model.spec, sized.size)
    if variant.precision == "fp16" and model.spec.precision != "fp16":
        to_fp16(graph)
    if variant.plugins:
        _use_plugins(graph, sized)
        return graph
    return inliner.inline_local_functions(graph)


def _use_plugins(model: onnx.ModelProto, sized: SizedHead) -> None:
    """Append the NMS plugin, and mark each plugin node so that the parser finds its plugin."""
    graph = model.graph
    # Before 10.7 the parser prefers a function to the plugin of the same name.
    refill(model.functions, (function for function in model.functions if function.domain != PLUGIN_NAMESPACE))
    graph.input.append(helper.make_tensor_value_info(LIMITS, TensorProto.FLOAT, [3]))
    graph.output.append(helper.make_tensor_value_info(DETECTIONS, TensorProto.FLOAT, [sized.head.max_detections, 6]))
    graph.output.append(helper.make_tensor_value_info(COUNTS, TensorProto.INT32, [2]))
    nms = helper.make_node(
        "DetectionNMS", [BOXES, SCORES, LIMITS], [DETECTIONS, COUNTS], domain=PLUGIN_NAMESPACE, settings=sized.to_json()
    )
    graph.node.append(nms)
    for node in plugin_nodes(model):
        node.attribute.append(helper.make_attribute("plugin_namespace", PLUGIN_NAMESPACE))
        node.attribute.append(helper.make_attribute("plugin_version", PLUGIN_VERSION))
    if all(opset.domain != PLUGIN_NAMESPACE for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(PLUGIN_NAMESPACE, 1))
