"""Names the clipping that turned huge gradients into what reached the optimizer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..recipe import Clip

SMALLEST_FACTOR = 2.0**-11
"""Gradients that shrank by more than this were clipped, and not just divided by a count."""
_ORDERS = {"2": 2, "inf": np.inf, "1": 1}
_MOST_SETS = 8


@dataclass(frozen=True)
class ProbedGradient:
    """The only two elements of a tensor's huge gradient that are not zero: as sent, and at the update."""

    sent: np.ndarray
    left: np.ndarray
    is_coarse: bool = False
    """Whether it is held in half precision."""
    shrank_early: bool = False
    """Whether it was clipped while gradients were still accumulating."""

    @property
    def factor(self) -> float:
        return float(self.left[0] / self.sent[0])


def explain(probed: Mapping[int, ProbedGradient], accumulation: int = 1) -> tuple[list[Clip], float | None]:
    """The clips, by tensor index, and the factor on what is not clipped: None if it is no fixed number."""
    coarse = any(gradient.is_coarse for gradient in probed.values())
    clipped = {i: p for i, p in sorted(probed.items()) if not abs(p.factor) > SMALLEST_FACTOR}
    factors = [gradient.factor for index, gradient in probed.items() if index not in clipped] or [1.0]
    factor = _round(factors[0], coarse) if _alike(factors, coarse) else None
    if _alike([*factors, 1 / accumulation], coarse):
        factor = 1 / accumulation
    if not clipped:
        return [], factor
    clips = _by_value(clipped, coarse) or _by_norm(clipped, coarse) or [Clip("other", 0.0, list(clipped))]
    if len(clips) == 1 and len(clipped) == len(probed):
        clips = [replace(clips[0], tensors=[])]
    early = any(gradient.shrank_early for gradient in clipped.values())
    return [replace(clip, each_micro_batch=early) for clip in clips], factor


def _by_value(probed: Mapping[int, ProbedGradient], coarse: bool) -> list[Clip]:
    sizes = [abs(value) for gradient in probed.values() for value in gradient.left]
    limit = _round(sizes[0], coarse)
    has_pairs = len(sizes) > len(probed)
    return [Clip("value", limit, list(probed))] if limit and has_pairs and _alike(sizes, coarse) else []


def _by_norm(probed: Mapping[int, ProbedGradient], coarse: bool) -> list[Clip]:
    if not all(_alike(list(gradient.left / gradient.sent), coarse) for gradient in probed.values()):
        return []
    sets: list[list[int]] = []
    for index, gradient in probed.items():
        members = next((s for s in sets if _alike([probed[s[0]].factor, gradient.factor], coarse)), None)
        if members:
            members.append(index)
        else:
            sets.append([index])
    for order, p in _ORDERS.items():
        norms = [float(np.linalg.norm(gradient.left, p)) for gradient in probed.values()]
        if len(sets) > 1 and _alike(norms, coarse) and (limit := _round(norms[0], coarse)):
            return [Clip("tensor-norm", limit, list(probed), order)]
    for order, p in _ORDERS.items():
        joined = [np.concatenate([probed[index].left for index in members]) for members in sets]
        limits = [_round(float(np.linalg.norm(values, p)), coarse) for values in joined]
        if len(sets) <= _MOST_SETS and all(limits):
            return [Clip("global-norm", limit or 0, members, order) for limit, members in zip(limits, sets)]
    return []


def _alike(values: list[float], coarse: bool) -> bool:
    return bool(np.allclose(values, values[0], rtol=2e-2 if coarse else 1e-5, atol=0))


def _round(value: float, coarse: bool) -> float | None:
    """The number that a person typed. One that is not round may come from the data, and gives None."""
    for digits in (1, 2, 3):
        typed = float(f"{value:.{digits}g}")
        if abs(typed - value) <= abs(value) * (1e-2 if coarse else 5e-6):
            return typed
    return None
