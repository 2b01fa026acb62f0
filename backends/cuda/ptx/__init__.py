"""Reads PTX, and executes it on the CPU. Written from NVIDIA's PTX ISA, with none of the reference's code."""
