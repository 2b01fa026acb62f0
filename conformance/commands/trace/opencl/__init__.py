"""Records a program's OpenCL calls from below its language, through a layer of the loader."""
