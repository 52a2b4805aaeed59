"""What becomes of finished sums on their way into C."""
