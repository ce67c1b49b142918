"""Standalone scripts that run under another Python than gpuenv's: an environment's own, or conda's.

They keep to Python 3.6 and import nothing from gpuenv but their neighbours, by relative import.
"""
