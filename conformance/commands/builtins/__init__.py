"""`builtins`: the functions of a driver's own language, each held to its specification."""
