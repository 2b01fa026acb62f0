"""Errors, files, signals and caches. Every other package may import these."""
