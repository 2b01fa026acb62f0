"""Users' Python functions over arrays, each run in a worker."""
