"""Renderers of a lock, one for each format."""
