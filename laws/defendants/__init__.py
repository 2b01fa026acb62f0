"""Deliberately wrong implementations, and the search for inputs on which they are wrong."""
