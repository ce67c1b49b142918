"""Importing an environment's packages, and finding out why one fails."""
