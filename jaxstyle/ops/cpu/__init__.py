"""The convolution kernels for CPUs. They are optional: `ops.backend.plain()` turns them off."""
