"""The built-in ops, each with its oracle and its definition."""
