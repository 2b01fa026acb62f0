"""Records whole programs, and finds the first launch at which two runs diverge."""
