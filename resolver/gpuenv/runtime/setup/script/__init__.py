"""The steps of an exported setup.sh that `gpuenv install` does with uv and its own cache."""
