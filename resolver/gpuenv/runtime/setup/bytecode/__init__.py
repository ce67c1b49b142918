"""Compiling an environment's modules at install, so that a read-only one need not do so at every start."""
