"""Generators for the parts of a product, and the loops that put them together."""
