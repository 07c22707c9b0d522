"""From a JAX function to an ONNX model, primitive by primitive. It needs the extra `onnx`."""
