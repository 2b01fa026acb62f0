"""The reference: an interpreter of the IR, with a race detector."""
