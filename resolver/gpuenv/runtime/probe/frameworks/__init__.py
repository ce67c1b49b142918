"""The checks of `gpuenv verify` for each framework, and the test kernel."""
