"""Making a lock suit a repository's code: what it imports is there, in releases that have what it uses."""
