"""The inputs and the summary of `gpuenv solve`."""
