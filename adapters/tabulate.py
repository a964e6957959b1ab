"""Follows a schedule to the end of a long run where each evaluation is slow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_FIRST = 64
_SPREAD = 128
_MOST_EVALUATIONS = 8192
_TOLERANCE = 1e-6
"""Of the largest value."""


def sampled(function: Callable[[int], Any], steps: int) -> np.ndarray:
    """`function` at each step, evaluated more densely wherever a straight line does not fit it."""
    if steps <= _MOST_EVALUATIONS // 4:
        return np.array([float(function(step)) for step in range(steps)])
    start = [*range(_FIRST), *np.geomspace(_FIRST, steps - 1, _SPREAD), *np.linspace(0, steps - 1, _SPREAD)]
    known = {step: float(function(step)) for step in sorted({round(step) for step in start} | {steps - 1})}
    tolerance = _TOLERANCE * max(map(abs, known.values()))
    spans = list(zip(known, list(known)[1:]))
    while spans and len(known) < _MOST_EVALUATIONS:
        left, right = spans.pop(0)
        if right - left < 2:
            continue
        middle = left + max(1, (right - left) * 7 // 16)  # off centre, or a staircase could pass for a line
        known[middle] = float(function(middle))
        line = known[left] + (known[right] - known[left]) * (middle - left) / (right - left)
        if abs(known[middle] - line) > tolerance:
            spans += [(left, middle), (middle, right)]
    order = sorted(known)
    return np.interp(np.arange(steps), order, [known[step] for step in order])


def shortest(value: Any) -> float:
    """The shortest decimal that a float32 stands for: 0.001, and not 0.0010000000475."""
    return float(str(np.float32(value))) if float(np.float32(value)) == float(value) else float(value)


def until_negative(rates: np.ndarray) -> np.ndarray:
    """A decay that passes through zero was not meant to be followed that far. For a run of unknown length."""
    negative = np.flatnonzero(rates < 0)
    return rates[: negative[0]] if negative.size and rates[: negative[0]].any() else rates
