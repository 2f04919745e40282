"""Devices, threads, processes, the compilation cache, and the changes to JAX."""
