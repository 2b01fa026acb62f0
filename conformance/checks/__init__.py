"""The checks. Each compares bytes and gives Results."""
