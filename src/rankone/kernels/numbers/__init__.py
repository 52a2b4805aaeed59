"""Dtypes, the formats of panels, and what it means to multiply and add."""
