"""Outputs as grids of colour levels, small enough to save in a report. Pictures explain; bytes decide."""
