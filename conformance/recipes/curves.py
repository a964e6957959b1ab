"""Where two stored curves differ, and by how much."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optconform.reports.recipe import Point

TOLERANCE = 2e-6
"""Relative. Schedules and options may be held in float32, and averages' decays are measured."""
_FLOOR = 1e-6
"""Of a curve's peak: what a few float32 operations can lose."""


@dataclass(frozen=True)
class CurveGap:
    """How far two curves are apart."""

    size: float
    """As a share of the larger value."""
    phrase: str
    """As in "50% of its peak, not 0, at step 100"."""


@dataclass(frozen=True)
class _Mismatch:
    """Two curves' values at a step, or their means over a stretch."""

    old: float | None
    new: float | None
    where: str
    begins: str
    """Where they may have begun to differ."""
    is_exact: bool
    """False for means."""


def widest_gap(old: Sequence[Point] | None, new: Sequence[Point] | None, unit: str) -> CurveGap | None:
    """Returns None if two curves agree. A curve of None is a constant, and `unit` is `step` or `epoch`."""
    flat = [Point(point.step, 1.0, 1.0) for point in old or new or ()]
    mismatches = list(_mismatches(old or flat, new or flat, unit))
    if not mismatches:
        return None
    # A step is easier to check by hand than a mean. Of steps that are as far apart, the first is told.
    candidates = [each for each in mismatches if each.is_exact] or mismatches
    widest = max(candidates, key=lambda each: round(_distance(each.old, each.new), 6))
    size = _distance(widest.old, widest.new) / max(abs(widest.old or 0), abs(widest.new or 0), _FLOOR)
    now, before = _percent(widest.new, widest.old), _percent(widest.old, widest.new)
    phrase = f"{now} of its peak, not {before}, {widest.where}"
    first = mismatches[0]
    if widest is not first or (first.is_exact and first.begins != first.where):
        phrase += f" (it first differs {first.begins})"
    return CurveGap(size, phrase)


def _mismatches(old: Sequence[Point], new: Sequence[Point], unit: str) -> Iterator[_Mismatch]:
    then = {point.step: (start, point) for start, point in _stretches(old)}
    for start, now in _stretches(new):
        if now.step not in then:
            continue
        old_start, was = then[now.step]
        stretch, at_end = f"{unit}s {start:,} to {now.step:,}", f"at {unit} {now.step:,}"
        begins = f"in {stretch}" if start < now.step else at_end
        if _differ(was.value, now.value):
            yield _Mismatch(was.value, now.value, at_end, begins, is_exact=True)
        elif old_start == start and _differ(was.mean, now.mean):
            yield _Mismatch(was.mean, now.mean, f"on average over {stretch}", begins, is_exact=False)


def _percent(share: float | None, other: float | None) -> str:
    """With as many digits as it takes to tell it from `other`."""
    if share is None:
        return "NaN"
    digits = next((n for n in range(2, 8) if f"{100 * share:.{n}g}" != f"{100 * (other or 0):.{n}g}"), 7)
    return f"{float(f'{100 * share:.{digits}g}'):.7g}%" if share else "0"


def _differ(old: float | None, new: float | None) -> bool:
    return _distance(old, new) > _FLOOR + TOLERANCE * abs(old or 0)


def _stretches(curve: Sequence[Point]) -> Iterator[tuple[int, Point]]:
    """Each point, with the first step that its mean covers."""
    return zip([0, *(point.step + 1 for point in curve)], curve, strict=False)


def _distance(old: float | None, new: float | None) -> float:
    if old is None or new is None:
        return 0.0 if old is new else math.inf
    return abs(new - old)
