"""OpenCL drivers, through PyOpenCL."""
