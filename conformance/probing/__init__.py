"""Probes, the roles of options, the judge, and the identification of a rule."""
