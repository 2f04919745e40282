"""Layers, models and action distributions. NumPy can run them, and importing them needs no JAX."""
