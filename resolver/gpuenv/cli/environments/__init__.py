"""The commands that make and use an environment."""
