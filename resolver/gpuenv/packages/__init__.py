"""What is particular to one package, where the tables in gpuenv.data cannot say it."""
