"""One reader for each kind of file in which a project lists its requirements."""
