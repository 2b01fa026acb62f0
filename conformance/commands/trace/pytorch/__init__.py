"""Records the operators that PyTorch dispatches."""
