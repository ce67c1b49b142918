"""The part of an exported setup.sh that is written in Python: its steps, and pip in the place of gpuenv's uv."""
