"""From the lines that the readers found to a Request."""
