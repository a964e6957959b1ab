"""All that is particular to simpleNN."""
