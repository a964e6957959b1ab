"""Recipes, twin models and workers for the tests of `port` and `compare`."""
