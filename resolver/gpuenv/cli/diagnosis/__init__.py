"""The commands that examine a machine, an environment, a log or a package."""
