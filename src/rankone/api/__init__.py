"""What users call: checks, dtypes and kinds of array."""
