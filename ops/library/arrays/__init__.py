"""Ops on whole arrays, each one or more kernels with an oracle beside them. See docs/arrays.md."""
