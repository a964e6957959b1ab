"""Follows a schedule to the end of a long run where each evaluation is slow."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_FIRST = 64
_SPREAD = 128
_MOST_EVALUATIONS = 8192
_TOLERANCE = 1e-6
"""Of the largest value."""
BETWEEN_SAMPLES = (
    "brief changes of a schedule that does not compile, as it was followed by sampling its steps"
)


@dataclass(frozen=True)
class Tabulated:
    """A schedule's value at each step."""

    values: np.ndarray
    is_sampled: bool = False
    """Whether some steps were not evaluated, and lie on a line between others."""


def sampled(function: Callable[[int], Any], steps: int) -> Tabulated:
    """`function` at each step, evaluated more densely wherever a straight line does not fit it."""
    if steps <= _MOST_EVALUATIONS // 4:
        return Tabulated(np.array([float(function(step)) for step in range(steps)]))
    start = [*range(_FIRST), *np.geomspace(_FIRST, steps - 1, _SPREAD), *np.linspace(0, steps - 1, _SPREAD)]
    known = {step: float(function(step)) for step in sorted({round(step) for step in start} | {steps - 1})}
    tolerance = _TOLERANCE * max(map(abs, known.values()))
    # The worst fit comes first, so that a drop is pinned down before curves use up the evaluations.
    spans = [(-np.inf, left, right) for left, right in zip(known, list(known)[1:])]
    while spans and len(known) < _MOST_EVALUATIONS:
        _, left, right = heapq.heappop(spans)
        if right - left < 2:
            continue
        # Two points, off centre: one could lie on the line by chance, as in a staircase or at an inflection.
        inner = sorted({left + max(1, (right - left) * sixteenths // 16) for sixteenths in (5, 11)})
        known.update({step: float(function(step)) for step in inner})
        line = np.interp(inner, [left, right], [known[left], known[right]])
        misfit = np.abs(line - [known[step] for step in inner]).max()
        if misfit > tolerance:
            for part in zip([left, *inner], [*inner, right]):
                heapq.heappush(spans, (-misfit, *part))
    order = sorted(known)
    return Tabulated(np.interp(np.arange(steps), order, [known[step] for step in order]), is_sampled=True)


def under_xla(tf: Any, function: Callable[[Any], Any], counts: np.ndarray) -> np.ndarray:
    """`function` at each count, in one compiled TensorFlow loop. Raises if it does not compile."""

    def rate(count: Any) -> Any:
        return tf.cast(function(count), "float32")

    def rates(all_counts: Any) -> Any:
        return tf.map_fn(rate, all_counts, parallel_iterations=1, fn_output_signature="float32")

    def run(autograph: bool) -> np.ndarray:
        compiled = tf.function(rates, jit_compile=True, autograph=autograph)
        return np.asarray(compiled(counts.astype("int64")), float).ravel()

    try:
        return run(autograph=False)
    except tf.errors.OperatorNotAllowedInGraphError:  # a Python `if` on the step
        return run(autograph=True)


def shortest(value: Any) -> float:
    """The shortest decimal that a float32 stands for: 0.001, and not 0.0010000000475."""
    return float(str(np.float32(value))) if float(np.float32(value)) == float(value) else float(value)


def until_negative(rates: np.ndarray) -> np.ndarray:
    """A decay that passes through zero was not meant to be followed that far. For a run of unknown length."""
    negative = np.flatnonzero(rates < -_TOLERANCE * rates.max())  # one that ends at zero may round below it
    return rates[: negative[0]] if negative.size and rates.max() > 0 and negative[0] else rates
