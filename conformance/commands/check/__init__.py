"""`check`: whether a user's own kernel is reproducible, and if not, why. See docs/check.md."""
