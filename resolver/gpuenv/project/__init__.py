"""From specs and a repository's files to a Request."""
