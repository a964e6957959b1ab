"""All that is particular to optax."""
