"""What machine this is, and which machines a lock is for."""
