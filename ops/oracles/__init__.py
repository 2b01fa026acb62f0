"""Ways to compute an op that share nothing with its definition."""
