"""The loopback server through which uv fetches URLs that have a token."""
