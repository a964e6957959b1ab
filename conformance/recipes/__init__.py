"""Reads the recipe of a script or factory, and stores, shows and compares it."""
