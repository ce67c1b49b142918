"""The commands that tell of a lock's packages."""
