"""`assert_reproducible` on a function: varies what should not matter, and compares the bytes."""
