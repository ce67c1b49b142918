"""Solve GPU packages on six machines, and have a judge that shares nothing with gpuenv check every answer."""
