"""Reveals from outside the tree in which a function adds, and compares two such trees."""
