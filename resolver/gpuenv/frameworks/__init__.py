"""All that is particular to one framework."""
