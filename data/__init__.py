"""Tables and the measured catalog. docs/data.md describes each file."""
