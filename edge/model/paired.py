"""Turn a temporal model into one that takes two images.

The focus scan cannot reuse an earlier frame's features, because its canvas changes with each frame.
In the paired graph, the earlier image passes only the layers that make the features.
"""

import onnx

from drone_edge.model.graph import inputs_of, prune, refill, rename_tensors
from drone_edge.model.spec import BOXES, IMAGE, SCORES, ModelSpec

EARLIER_IMAGE = "earlier/image"


def pair_frames(model: onnx.ModelProto, spec: ModelSpec) -> None:
    """Replace a graph's state inputs with a copy of its feature layers, which reads the input `EARLIER_IMAGE`.

    A state input stays only if the features depend on it. It should then be given zeros.
    """
    graph = model.graph
    earlier = onnx.GraphProto(node=graph.node, output=[onnx.ValueInfoProto(name=s.output) for s in spec.states])
    prune(earlier)
    names = {name: f"earlier/{name}" for node in earlier.node for name in node.output if name} | {IMAGE: EARLIER_IMAGE}
    rename_tensors(earlier, names)
    for node in earlier.node:
        node.name = node.name and f"earlier/{node.name}"
    rename_tensors(graph, {state.input: names.get(state.output, state.output) for state in spec.states})

    refill(graph.node, [*earlier.node, *graph.node])
    refill(graph.output, (tensor for tensor in graph.output if tensor.name in (BOXES, SCORES)))
    prune(graph)
    image = next(tensor for tensor in graph.input if tensor.name == IMAGE)
    graph.input.append(onnx.ValueInfoProto(name=EARLIER_IMAGE, type=image.type))
    unused_states = {state.input for state in spec.states}.difference(*map(inputs_of, graph.node))
    refill(graph.input, (tensor for tensor in graph.input if tensor.name not in unused_states))
