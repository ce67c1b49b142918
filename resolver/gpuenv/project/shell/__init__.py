"""What a shell script or a Dockerfile's commands would install. Nothing is run."""
