"""setup.sh, which installs a lock on a machine that has neither gpuenv nor Python."""
