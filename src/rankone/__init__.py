"""Matrix multiplication for Python, written in Python."""
