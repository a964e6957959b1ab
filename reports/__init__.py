"""Findings and results, their files, and their renderings."""
