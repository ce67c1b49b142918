"""One renderer for each of the formats that other tools read."""
