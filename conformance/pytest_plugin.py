"""Options of `pytest --pyargs optconform`."""
