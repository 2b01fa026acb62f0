"""Ways to try a law beyond its sample: an SMT solver, and a search with Hypothesis."""
