"""What an environment on disk holds, whoever made it."""
