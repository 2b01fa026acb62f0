"""Requests become tasks, an executor runs them, and their results become a report."""
