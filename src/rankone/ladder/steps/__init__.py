"""One file a rung. Each docstring is the lesson, and its indented lines are formulas."""
