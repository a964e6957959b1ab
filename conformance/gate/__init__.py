"""Compares a run with a baseline, and says what changed."""
