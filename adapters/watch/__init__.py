"""Runs a training script in a worker, and watches it for a few updates."""
