"""The lists of a cluster's GPUs that other tools print, which `--host` reads beside host profiles."""
