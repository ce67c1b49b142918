"""The least change to a project's pins that runs."""
