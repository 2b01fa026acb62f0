"""NVIDIA GPUs and the PTX emulator, which both run what NVRTC compiles."""
