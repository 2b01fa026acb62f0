"""Repeats checks on fresh inputs, to find faults that come and go. docs/soak.md describes it."""
