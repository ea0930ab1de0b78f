"""Make a model's inputs from a sample, with the preprocessing of live frames."""

import numpy as np
import onnxruntime

from drone_edge.calibration.samples import Sample
from drone_edge.inference.scan import Canvas
from drone_edge.model.spec import IMAGE, ModelSpec, Size
from drone_edge.plugins.preprocess import preprocess

Feed = dict[str, np.ndarray]


def render(sample: Sample, canvas: Canvas, size: Size, spec: ModelSpec) -> np.ndarray:
    """Return a batch with one canvas of a sample. For a temporal model, the same of its earlier frame follows."""
    images = [sample.image, sample.earlier or sample.image] if spec.states else [sample.image]
    batch = np.zeros((len(images), *spec.input_shapes(size)[IMAGE][1:]), np.float32)
    for image, pixels in zip(images, batch, strict=True):
        preprocess(image, canvas, spec.normalisation, pixels)
    return batch


def make_feed(session: onnxruntime.InferenceSession, spec: ModelSpec, batch: np.ndarray) -> Feed:
    """Return the inputs for what `render` made. `session` computes the earlier frame's features."""
    shapes = spec.input_shapes((batch.shape[3], batch.shape[2]))
    feed = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    if spec.states:
        features = session.run([state.output for state in spec.states], feed | {IMAGE: batch[1:]})
        feed |= dict(zip((state.input for state in spec.states), features, strict=True))
    return feed | {IMAGE: batch[:1]}
