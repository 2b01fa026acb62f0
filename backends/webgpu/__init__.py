"""WebGPU, written as a plug-in."""
