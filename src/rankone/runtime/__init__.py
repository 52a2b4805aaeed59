"""Where generated code meets CPython and NumPy: entries, threads and memory."""
