"""What every path shares: arranging a product, its plan, and cutting it into tasks."""
