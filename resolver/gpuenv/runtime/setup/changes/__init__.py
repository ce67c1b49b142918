"""Changing a few wheels of a finished environment, in place."""
