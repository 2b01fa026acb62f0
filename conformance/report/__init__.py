"""Outcomes, results and the verdict, and the ways to explain and show them."""
