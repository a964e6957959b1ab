"""Which targets, which interpreter, and the workers that play their scenarios."""
