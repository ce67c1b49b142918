"""What an environment has to run on: a GPU, its driver and the platform."""
