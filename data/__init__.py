"""Tables and the measured catalog. docs/reference/data.md describes each file."""
