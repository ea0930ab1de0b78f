"""Run a model on the CPU, with ONNX Runtime."""
