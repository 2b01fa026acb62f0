"""Backends that other packages add."""
