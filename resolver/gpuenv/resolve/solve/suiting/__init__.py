"""Making what a project leaves open suit what it pins."""
