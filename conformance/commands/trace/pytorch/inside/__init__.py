"""The part that runs in the user's Python, under another name. It imports only torch and Python's library."""
