"""Asking an environment what it holds, and whether that runs."""
