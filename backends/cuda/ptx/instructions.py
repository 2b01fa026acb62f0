"""Imports the modules that fill the table of opcodes."""

from conformance.backends.cuda.ptx import halves, lanes, warps  # noqa: F401
