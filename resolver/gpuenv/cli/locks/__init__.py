"""The commands that make, change and read a lock."""
