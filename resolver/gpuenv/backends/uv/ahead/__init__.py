"""Finding in one step what uv, which stops at its first obstacle, would come to in many runs."""
