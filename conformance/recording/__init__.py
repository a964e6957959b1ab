"""The table of cases, and the recordings that are made from it."""
