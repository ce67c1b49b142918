"""Resolving wheels with uv."""
