"""Runs a driver in a process of its own, between guard bytes."""
