"""Making an environment from a lock."""
