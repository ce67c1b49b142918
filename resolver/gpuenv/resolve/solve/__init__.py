"""The Solve stage: the conda packages and wheels for one choice of framework builds and Python."""
