"""The table of built-in functions, with a module for each family."""
