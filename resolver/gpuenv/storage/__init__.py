"""The disk space that the cache and the environments take, and freeing it."""
