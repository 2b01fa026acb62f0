"""Random programs, run on each backend and shrunk when they fail. See docs/fuzzing.md."""
