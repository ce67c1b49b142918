"""Running the build code of a source package."""
