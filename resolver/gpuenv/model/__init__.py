"""The values that flow through gpuenv. Nothing here reads a user's file, runs a program or uses the network."""
