"""Plain ONNX Runtime."""
