"""Where two stored curves differ, and by how much."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optconform.reports.recipe import Point

TOLERANCE = 2e-6
"""Relative. Schedules and options may be held in float32, and averages' decays are measured."""
_FLOOR = 1e-6
"""Of a curve's peak: what a few float32 operations can lose."""


def percent(share: float | None, other: float | None) -> str:
    """With as many digits as it takes to tell it from `other`."""
    if share is None:
        return "NaN"
    digits = next((n for n in range(2, 8) if f"{100 * share:.{n}g}" != f"{100 * (other or 0):.{n}g}"), 7)
    return f"{float(f'{100 * share:.{digits}g}'):.7g}%" if share else "0"


def widest_gap(
    old: Sequence[Point] | None, new: Sequence[Point] | None
) -> tuple[float, float | None, float | None, str] | None:
    """The size of a change between two curves, the two values, and where. None stands for a constant."""
    flat = [Point(point.step, 1.0, 1.0) for point in old or new or ()]
    then = {point.step: (start, point) for start, point in _stretches(old or flat)}
    gaps = []
    for start, now in _stretches(new or flat):
        if now.step not in then:
            continue
        first, was = then[now.step]
        stretch = f"{{}}s {start:,} to {now.step:,}"
        begins = f"in {stretch}" if start < now.step else f"at {{}} {start:,}"
        if _differ(was.value, now.value):
            gaps.append(_Gap(was.value, now.value, f"at {{}} {now.step:,}", begins, is_exact=True))
        elif first == start and _differ(was.mean, now.mean):
            gaps.append(_Gap(was.mean, now.mean, f"on average over {stretch}", begins, is_exact=False))
    if not gaps:
        return None
    widest = max(gaps, key=lambda gap: (gap.is_exact, round(_distance(gap.old, gap.new), 6)))
    size = _distance(widest.old, widest.new) / max(abs(widest.old or 0), abs(widest.new or 0), _FLOOR)
    is_told = widest is gaps[0] and (not widest.is_exact or widest.begins == widest.where)
    return (
        size,
        widest.old,
        widest.new,
        widest.where if is_told else f"{widest.where} (it first differs {gaps[0].begins})",
    )


@dataclass(frozen=True)
class _Gap:
    """Two curves' values at a step, or their means over a stretch. `{}` stands for the word step or epoch."""

    old: float | None
    new: float | None
    where: str
    begins: str
    is_exact: bool


def _differ(old: float | None, new: float | None) -> bool:
    return _distance(old, new) > _FLOOR + TOLERANCE * abs(old or 0)


def _stretches(curve: Sequence[Point]) -> Iterator[tuple[int, Point]]:
    return zip([0, *(point.step + 1 for point in curve)], curve, strict=False)


def _distance(old: float | None, new: float | None) -> float:
    if old is None or new is None:
        return 0.0 if old is new else math.inf
    return abs(new - old)
