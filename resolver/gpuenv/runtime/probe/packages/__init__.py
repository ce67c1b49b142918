"""The checks of `gpuenv verify` for a GPU package that is not a framework."""
