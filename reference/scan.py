"""Solves the first-order recurrence that every velocity and moving average is."""

import numpy as np


def scan(a: np.ndarray, b: np.ndarray, start: np.ndarray | float, combine: np.ufunc = np.add) -> np.ndarray:
    """Returns x₁…x_K, one a row, where x_k = combine(a_k · x_{k−1}, b_k) and x₀ = `start`.

    Two neighbouring steps are one step with factor a₂a₁ and term combine(a₂b₁, b₂). Pairing them again and
    again evaluates x_k = Σ_j (∏_{m>j} a_m) b_j in linear work and with no division, so a may be 0.
    """
    if len(b) == 1:
        return combine(a * start, b)
    x = np.empty_like(b)
    x[0] = combine(a[0] * start, b[0])
    x[1::2] = scan(a[1::2] * a[:-1:2], combine(a[1::2] * b[:-1:2], b[1::2]), start, combine)
    combine(a[2::2] * x[1:-1:2], b[2::2], out=x[2::2])
    return x
