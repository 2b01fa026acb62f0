"""`judge`: users' Python functions, checked as a device is."""
