"""The Lock value and its file."""
