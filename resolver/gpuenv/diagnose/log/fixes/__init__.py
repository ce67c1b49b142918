"""The words of a finding, and the commands in its fix."""
