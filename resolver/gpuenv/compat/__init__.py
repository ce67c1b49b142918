"""Values and pure rules. Nothing here does I/O, except to read the tables in gpuenv.data."""
