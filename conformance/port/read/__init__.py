"""Reads what is to be ported: the recipe, its schedule as a formula, and logs of its learning rate."""
