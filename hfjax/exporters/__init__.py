"""Models as ONNX and StableHLO."""
