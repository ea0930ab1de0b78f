"""A detector's model as a network for TensorRT: its variants, their graphs, and their check."""

from contextlib import closing
from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper, inliner

from drone_edge.inference.cpu.backend import CpuBackend
from drone_edge.inference.tensorrt.agreement import check_agreement
from drone_edge.inference.tensorrt.backend import COUNTS, DETECTIONS, LIMITS, CudaBackend, DetectorEngine
from drone_edge.inference.tensorrt.network import Alternatives
from drone_edge.inference.tensorrt.variant import EnginePrecision, Variant, has_weak_typing
from drone_edge.inference.tensorrt.worker import EngineWorker
from drone_edge.model.file import Model
from drone_edge.model.graph import fix_size, plugin_nodes, refill
from drone_edge.model.paired import pair_frames
from drone_edge.model.precision import remove_quantisation, set_fp16_interface, to_fp16
from drone_edge.model.spec import BOXES, SCORES, Size
from drone_edge.plugins import PLUGIN_NAMESPACE, PLUGIN_VERSION
from drone_edge.plugins.head import SizedHead


@dataclass(frozen=True)
class DetectorNetwork:
    """A model at one input size. With `is_paired`, a temporal model takes two images, as the focus scan needs."""

    model: Model
    size: Size
    is_paired: bool

    @property
    def digest(self) -> str:
        return self.model.digest

    @property
    def name(self) -> str:
        return f"{self.size[0]}x{self.size[1]}{'-paired' if self.is_paired else ''}"

    def variants(self, tensorrt_version: str) -> list[Alternatives]:
        """FP32 stands in for an FP16 that overflows, and plain INT8 for one whose other layers do."""
        families: list[list[EnginePrecision]] = [["fp16", "fp32"]]
        if self.model.spec.precision == "int8":
            families.append(["int8+fp16", "int8"] if has_weak_typing(tensorrt_version) else ["int8"])
        return [[(Variant(each, False), Variant(each, True)) for each in family] for family in families]

    def graph(self, variant: Variant) -> onnx.ModelProto:
        """The raw heads stay outputs even with the NMS plugin, so that they can be checked."""
        model = self._source(variant)
        spec = model.spec
        graph = model.graph()
        fix_size(graph, spec, self.size)
        if self.is_paired:
            pair_frames(graph, spec)
        if variant.precision == "fp16" and spec.precision != "fp16":
            to_fp16(graph)
        if "fp16" in variant.precision:
            # FP16 cannot hold coordinates in pixels finely enough, but it can hold deltas from anchors.
            kept_fp32 = () if spec.head.coding == "deltas" else (BOXES, SCORES)
            set_fp16_interface(graph, kept_fp32)
        if not variant.plugins:
            return inliner.inline_local_functions(graph)
        _use_plugins(graph, self._reference(variant).sized_head)
        return graph

    def bind(self, plan: bytes, variant: Variant) -> DetectorEngine:
        return DetectorEngine(plan, variant, self.model.spec.head, self.size)

    def check(self, engine: EngineWorker) -> None:
        spec = self.model.spec
        with closing(CudaBackend(spec, engine)) as backend:
            check_agreement(backend, self._reference(engine.variant), spec, engine.variant, self.is_paired)

    def _source(self, variant: Variant) -> Model:
        """Return the model that an engine is built from and checked against. Only INT8 keeps the Q/DQ nodes."""
        if self.model.spec.precision != "int8" or variant.is_int8:
            return self.model
        graph = self.model.graph()
        remove_quantisation(graph)
        return Model.from_graph(graph, self.model.spec.model_copy(update={"precision": "fp32"}))

    def _reference(self, variant: Variant) -> CpuBackend:
        return CpuBackend(self._source(variant), self.size, is_paired=self.is_paired)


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
