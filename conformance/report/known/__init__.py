"""Known failures: their file, a report held to it, and the file brought up to date."""
