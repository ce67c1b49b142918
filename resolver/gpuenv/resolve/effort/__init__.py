"""Keeping a search short: its budget, the failures that need not be repeated, and what can be fetched ahead."""
