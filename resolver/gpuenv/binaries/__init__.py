"""What a binary holds, for local files and remote archives."""
