"""The detectors that watch a launch on the emulator: of races, and of unset data."""
