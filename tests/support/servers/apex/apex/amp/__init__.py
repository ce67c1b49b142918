"""Only the tags up to 25.05 have this package."""
