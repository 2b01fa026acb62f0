"""Faults planted in real kernels, and the means to run them."""
