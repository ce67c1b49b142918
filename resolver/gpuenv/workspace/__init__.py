"""The folder that holds a lock: finding it, its settings, and changing its request."""
