"""Policies that run without a trainer: in NumPy, as ONNX, or as a JAX export."""
