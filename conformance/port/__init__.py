"""Ports a recipe to another framework, and proves that the port matches."""
