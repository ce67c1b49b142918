"""A lock's parts: one for the GPUs, and one for each platform's machines without any."""
