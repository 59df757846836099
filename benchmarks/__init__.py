"""Timings beside PyTorch baselines. Run `python -m benchmarks`."""
