"""`FeatureDiff` and `DetectionNMS` as TensorRT IPluginV3 plugins.

Each takes one string field, `settings`, so that an ONNX node and a stored plan describe it in the same way.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorrt as trt

from drone_edge.plugins import PLUGIN_NAMESPACE, PLUGIN_VERSION
from drone_edge.plugins.detection_nms import DetectionNmsKernel, workspace_bytes
from drone_edge.plugins.feature_diff import FeatureDiffKernel
from drone_edge.plugins.head import SizedHead

_FLOATS = (trt.DataType.FLOAT, trt.DataType.HALF)


class _Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """What both plugins have in common.

    The first two inputs are both FP32 or both FP16. `fixed_types` has the types of the other inputs and the outputs.
    There, None means the type of the first input.
    """

    fixed_types: tuple[Any, ...]

    def __init__(self, settings: str, num_outputs: int) -> None:
        """Call this after all that can fail: version 10.3 crashes if Python frees a plugin whose bases are set up."""
        for base in _Plugin.__bases__:
            base.__init__(self)
        self.plugin_name = type(self).__name__
        self.plugin_version = PLUGIN_VERSION
        self.plugin_namespace = PLUGIN_NAMESPACE
        self.num_outputs = num_outputs
        self.settings = settings
        # TensorRT keeps raw pointers into all three.
        self._text = np.frombuffer(settings.encode(), np.int8).copy()
        self._field = trt.PluginField("settings", self._text, trt.PluginFieldType.CHAR)
        # The bindings convert a plain `PluginFieldCollection` to this only on a thread that is inside a call to them.
        self._fields = trt.PluginFieldCollection_(trt.PluginFieldCollection([self._field]))

    def get_capability_interface(self, capability: Any) -> "_Plugin":
        return self

    def clone(self) -> "_Plugin":
        return PLUGINS[self.plugin_name](self.settings)

    def attach_to_context(self, context: Any) -> "_Plugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._fields

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0] if fixed is None else fixed for fixed in self.fixed_types[-self.num_outputs :]]

    def supports_format_combination(self, position: int, tensors: Sequence[Any], num_inputs: int) -> bool:
        tensor = tensors[position].desc
        fixed = (None, None, *self.fixed_types)[position]
        wanted = tensors[0].desc.type if fixed is None else fixed
        return tensor.format == trt.TensorFormat.LINEAR and tensors[0].desc.type in _FLOATS and tensor.type == wanted

    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Nothing to prepare: `enqueue` takes shapes and types from its arguments."""

    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """As `configure_plugin`."""

    def set_tactic(self, tactic: int) -> None:
        """There is one tactic."""


class FeatureDiff(_Plugin):
    """Runs `FeatureDiffKernel`. Its inputs are the features and the earlier ones. `settings` is `concat` or `mean`."""

    fixed_types = (None,)

    def __init__(self, settings: str) -> None:
        self._mean = {"concat": False, "mean": True}[settings]
        super().__init__(settings, num_outputs=1)

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
        shape = trt.DimsExprs(inputs[0])
        if not self._mean:
            shape[1] = builder.operation(trt.DimensionOperation.PROD, inputs[0][1], builder.constant(2))
        return [shape]

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: list[int], outputs: list[int], workspace: int, stream: int
    ) -> None:
        kernel = FeatureDiffKernel(trt.nptype(input_desc[0].type), mean=self._mean)
        kernel.launch(inputs[0], inputs[1], outputs[0], tuple(input_desc[0].dims), stream)


class DetectionNMS(_Plugin):
    """Runs `DetectionNmsKernel`. `settings` is a `SizedHead` as JSON.

    Its inputs are boxes, scores and limits. Its outputs are detections and counts.
    """

    fixed_types = (trt.DataType.FLOAT, trt.DataType.FLOAT, trt.DataType.INT32)

    def __init__(self, settings: str) -> None:
        self._sized = SizedHead.from_json(settings)
        self._kernel = functools.cache(functools.partial(DetectionNmsKernel, self._sized))
        super().__init__(settings, num_outputs=2)

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
        detections = trt.DimsExprs(2)
        detections[0] = builder.constant(self._sized.head.max_detections)
        detections[1] = builder.constant(6)
        counts = trt.DimsExprs(1)
        counts[0] = builder.constant(2)
        return [detections, counts]

    def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
        return workspace_bytes(self._sized)

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: list[int], outputs: list[int], workspace: int, stream: int
    ) -> None:
        self._kernel(trt.nptype(input_desc[0].type)).launch(inputs, outputs, workspace, stream)


PLUGINS: dict[str, type[FeatureDiff | DetectionNMS]] = {"FeatureDiff": FeatureDiff, "DetectionNMS": DetectionNMS}


class PluginCreator(trt.IPluginCreatorV3One):
    """Creates one of `PLUGINS`, for the ONNX parser or for a plan that is being loaded."""

    def __init__(self, name: str) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name = name
        self.plugin_version = PLUGIN_VERSION
        self.plugin_namespace = PLUGIN_NAMESPACE
        self._field = trt.PluginField("settings", np.empty(0, np.int8), trt.PluginFieldType.CHAR)
        self._fields = trt.PluginFieldCollection([self._field])
        self.field_names = self._fields

    def create_plugin(self, name: str, fields: Any, phase: Any) -> _Plugin:
        (field,) = fields
        return PLUGINS[self.name](field.data.tobytes().rstrip(b"\0").decode())


@functools.cache
def register() -> list[PluginCreator]:
    """Register the plugins with TensorRT. Call it before parsing a graph or loading a plan.

    The cache keeps the creators alive for the registry.
    """
    if trt.__version__.startswith("10.3.") and not np.__version__.startswith("1."):
        raise RuntimeError("TensorRT 10.3 corrupts plugin fields under NumPy 2: install 'numpy<2'")
    creators = [PluginCreator(name) for name in PLUGINS]
    for creator in creators:
        if not trt.get_plugin_registry().register_creator(creator, PLUGIN_NAMESPACE):
            raise RuntimeError(f"TensorRT refused to register {creator.name}")
    return creators
