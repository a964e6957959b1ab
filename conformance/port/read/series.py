"""The numbers that a recipe's groups hold at each update, and how a log bears on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from optconform.adapters.recipe import Recipe
from optconform.errors import BadInput

from . import values
from .logs import Log

Place = tuple[int, int]
"""The index of an optimizer, and of one of its groups."""
_AS_LOGGED = 1e-3
"""How near a logged rate must be to the recipe's. Logs round; the comparison decides only which is used."""


@dataclass(frozen=True)
class OptionSeries:
    """A recipe's options, by update. Each series has an item for every update, or one for all."""

    recipe: Recipe
    steps: int
    epoch: int
    logged: np.ndarray | None = None
    """The learning rates that take the place of the recipe's own."""
    shares: Mapping[Place, float] = field(default_factory=dict)
    """Each group's multiple of those."""

    def period(self, optimizer: int) -> int:
        """The updates from one advance of an optimizer's schedule to the next."""
        return self.epoch if self.recipe.optimizers[optimizer].schedule.advances == "epoch" else 1

    def __call__(self, place: Place, option: str) -> np.ndarray:
        if option == "lr" and self.logged is not None:
            return self.shares[place] * self.logged
        optimizer = self.recipe.optimizers[place[0]]
        if not isinstance(optimizer.groups[place[1]].options.get(option), int | float):
            return np.zeros(1)  # the group lacks it, or has None for off
        own, period = self.recipe.values(*place, option), self.period(place[0])
        if len(own) == 1 or optimizer.schedule.follows_metric:
            return own[:1]
        if len(own) * period < self.steps:
            hint = "" if period > 1 else " If it steps once an epoch, give --steps-per-epoch."
            raise BadInput(f"The schedule ends after {len(own) * period:,} of {self.steps:,} steps.{hint}")
        return own[np.arange(self.steps) // period]


@dataclass(frozen=True)
class LogReading:
    """What a log comes to beside a recipe."""

    series: OptionSeries
    notes: list[str]
    doubts: list[str]
    """Why a port that rests on it is no match."""


def hold_against(log: Log, series: OptionSeries, places: list[Place]) -> LogReading:
    """A recipe's own schedule is checked against the log. Only where it has none does the log replace it."""
    doubts = [log.gap] if log.gap else []
    follows_metric = any(each.schedule.follows_metric for each in series.recipe.optimizers)
    rates = {place: series(place, "lr") for place in places}
    scheduled = [own for own in rates.values() if (own != own[0]).any()]
    if scheduled and not follows_metric:
        shifts = {
            0: "The log agrees with the recipe's own schedule, which the port follows.",
            **dict.fromkeys((series.epoch, 1), _shifted("ahead of", "after")),
            **dict.fromkeys((-series.epoch, -1), _shifted("behind", "before")),
        }
        for shift, note in shifts.items():
            if any(not len(_mismatches(log, own, shift)) for own in scheduled):
                unit = "step" if abs(shift) == 1 else "epoch"
                return LogReading(series, [*log.notes, note.format(unit=unit)], doubts)
        nearest = min(scheduled, key=lambda own: len(_mismatches(log, own, 0)))
        row = _mismatches(log, nearest, 0)[0]
        doubts.append(
            f"{log.name} is not the recipe's own schedule: at step {log.steps[row]:,} it has "
            f"{log.rates[row]:g}, and the recipe {nearest[log.steps[row]]:g}. The port follows the log."
        )

    peaks = {place: float(np.abs(own).max()) for place, own in rates.items()}
    distinct = sorted({peak for peak in peaks.values() if peak}, reverse=True)
    # A log of one group starts or peaks at that group's learning rate.
    matching = [
        peak
        for logged in (log.rates.max(), log.rates[0])
        for peak in distinct
        if abs(peak - logged) <= _AS_LOGGED * peak
    ]
    anchor, notes = next(iter(matching + distinct), 0.0), list(log.notes)
    if len(distinct) > 1 and matching:
        notes.append(f"It is taken to be that of the group at {anchor:g}; the others keep their proportion.")
    elif len(distinct) > 1:
        doubts.append(f"Nothing shows which group {log.name} is of. It was taken for the one at {anchor:g}.")
    logged = log.rates
    if log.gap:
        logged = values.through(log.steps, log.rates, series.steps, series.epoch)(np.arange(series.steps))
        logged[log.steps] = log.rates
    shares = {place: peak / anchor if anchor else 1.0 for place, peak in peaks.items()}
    return LogReading(OptionSeries(series.recipe, series.steps, series.epoch, logged, shares), notes, doubts)


def _shifted(direction: str, when: str) -> str:
    return (
        f"The log is shifted: it is one {{unit}} {direction} the recipe's own schedule, as when it is "
        f"written {when} the scheduler has stepped. The port follows the recipe's schedule."
    )


def _mismatches(log: Log, own: np.ndarray, shift: int) -> np.ndarray:
    """The rows of the log that do not hold the recipe's rate of `shift` steps later."""
    later = log.steps + shift
    known = (later >= 0) & (later < len(own))
    if not known.any():
        return np.arange(len(later))
    expected = own[later.clip(0, len(own) - 1)]
    room = _AS_LOGGED * np.abs(expected) + 1e-6 * np.abs(own).max()
    return np.flatnonzero(known & (np.abs(log.rates - expected) > room))
