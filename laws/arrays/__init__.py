"""The laws and defendants of the array ops. They go through the same checks as those of scalar ops."""
