"""Turns a program into source code."""
