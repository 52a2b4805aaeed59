"""Other libraries calling us."""
