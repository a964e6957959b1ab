"""The mathematics, on plain NumPy arrays: closed forms, one rule for each family, rounding bounds."""

from .momentum import look_ahead, step_weights, trajectory, weights

__all__ = ["look_ahead", "step_weights", "trajectory", "weights"]
