"""What a repository's code imports, calls and uses. None of it is run."""
