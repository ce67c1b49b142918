"""One tar file from which a lock installs without a network."""
