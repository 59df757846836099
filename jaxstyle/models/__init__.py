"""Flax NNX networks, and their weights on disk."""
