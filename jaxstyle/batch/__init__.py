"""Batch runs: sources, result names, the manifest and the scheduler. Only `runner` and `frames` import JAX."""
