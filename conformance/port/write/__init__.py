"""Writes `ported.py`: one module and one template for each framework."""
