"""The requirements and flags of a command line."""
