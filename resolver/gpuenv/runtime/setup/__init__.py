"""Finishing an environment whose packages are in place, and switching to it."""
