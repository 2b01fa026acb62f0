"""Every input of every op with one 32-bit operand. See docs/sweeps.md."""
