"""A hyperparameter as a function of the step: a few closed forms joined end to end, or a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optconform.reference.bounded import PRECISIONS, ROUNDINGS
from optconform.reference.schedules import PHASES
from optconform.reports.summary import few

Numbers = Mapping[str, float]
FLOAT32_ERROR = ROUNDINGS * PRECISIONS["float32"].u
"""The relative error that is allowed to a number that was computed in float32."""
MOST_STEPS = 5_000_000
"""The longest run. A curve is held in memory with a value for each step."""
_SHARPEST = 500
"""How many of a curve's sharpest bends are verified like a change of phase."""


def evaluate(shape: str, numbers: Numbers, t: np.ndarray) -> np.ndarray:
    """A shape's values at the times `t`."""
    rest = dict(numbers)
    return PHASES[shape].value(t - rest.pop("origin", 0), **rest)


@dataclass(frozen=True)
class Piece:
    """One phase of a schedule, from `start` until the next."""

    start: int
    shape: str
    numbers: Numbers
    stair: int = 1
    """With more than 1, its time is the number of whole stairs of this length since `anchor`."""
    anchor: int = 0

    def time(self, t: np.ndarray) -> np.ndarray:
        return (t - self.anchor) // self.stair

    def __call__(self, t: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return evaluate(self.shape, self.numbers, self.time(t))


@dataclass(frozen=True)
class Cycle:
    """From `start` on, a curve repeats. Each time, its height above `floor` is `fade` times what it was."""

    start: int
    period: int
    fade: float = 1.0
    floor: float = 0.0


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """Its time counts in `unit` steps, and stops at `last`."""

    last: int
    unit: int = 1
    pieces: tuple[Piece, ...] = ()
    cycle: Cycle | None = None
    table: tuple[float, ...] = ()
    """The value at each time, where no formula fits."""

    def _place(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """The time within the first cycle, the piece, and the number of whole cycles before."""
        t = np.minimum(steps // self.unit, self.last)
        cycles = np.maximum(t - self.cycle.start, 0) // self.cycle.period if self.cycle else 0
        t = t - cycles * self.cycle.period if self.cycle else t
        return t, np.searchsorted([piece.start for piece in self.pieces], t, "right") - 1, cycles

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        t, phase, cycles = self._place(steps)
        values = np.array(self.table)[t] if self.table else np.empty(len(t))
        for index, piece in enumerate(self.pieces):
            values[phase == index] = piece(t[phase == index])
        if cycle := self.cycle:
            return cycle.floor + (values - cycle.floor) * cycle.fade**cycles
        return values

    def changes(self, count: int) -> np.ndarray:
        """Of the first `count` steps, those that begin a phase or a cycle, and those where it bends most."""
        steps = np.arange(count)
        t, phase, _ = self._place(steps)
        bends = np.abs(np.diff(self(steps), 2))
        sharpest = np.argpartition(-bends, _SHARPEST)[:_SHARPEST] if count > _SHARPEST + 2 else steps[:-2]
        begins = np.flatnonzero((np.diff(phase) != 0) | (np.diff(t) < 0))
        return np.union1d(begins, sharpest[bends[sharpest] > 0]) + 1

    def describe(self) -> str:
        """Its phases in a few words."""
        if self.table:
            return f"a table of {len(self.table):,} values, since no formula fits"
        if not self.cycle and all(piece.shape == "constant" for piece in self.pieces):
            starts = [f"{piece.start * self.unit:,}" for piece in self.pieces[1:]]
            return f"in stairs that begin at step {few(starts, 6)}"
        phases = []
        for piece in self.pieces:
            stairs = " in stairs" if piece.stair > 1 else ""
            start = f" from step {piece.start * self.unit:,}" if piece.start else ""
            phases.append(piece.shape + stairs + start)
        words = [few(phases, 6)]
        if self.cycle:
            fading = f" at {self.cycle.fade:g} times the height" if self.cycle.fade != 1 else ""
            words.append(f"repeating every {self.cycle.period * self.unit:,} steps{fading}")
        if self.unit > 1:
            words.append(f"advancing every {self.unit:,} steps")
        return ", ".join(words)


def allowance(t: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How far a schedule that is evaluated in float32 can be from these values.

    Its terms are rounded, and they are as large as its peak. So is t/T, which moves it along its slope.
    """
    slopes = np.abs(np.diff(values)) / np.diff(t)
    slope = np.minimum(np.r_[0, slopes], np.r_[slopes, slopes[-1:] if len(slopes) else 0])  # 0 at a jump
    return FLOAT32_ERROR * (np.abs(values).max() + t * slope)
