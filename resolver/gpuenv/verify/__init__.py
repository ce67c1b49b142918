"""Proving that an environment works."""
