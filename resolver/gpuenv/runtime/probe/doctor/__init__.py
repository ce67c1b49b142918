"""The questions of `gpuenv doctor`."""
