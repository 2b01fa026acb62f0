"""Test inputs, which depend on a seed alone."""
