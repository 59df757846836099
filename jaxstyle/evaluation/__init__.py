"""Metrics, and the experiments of both papers."""
