"""The options of a recipe's groups at each update, and their check against a log of learning rates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from optconform.adapters.recipe import Recipe
from optconform.errors import BadInput

from . import values
from .logs import Log

GroupKey = tuple[int, int]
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
    shares: Mapping[GroupKey, float] = field(default_factory=dict)
    """Each group's multiple of those."""

    def period(self, optimizer: int) -> int:
        """The updates from one advance of an optimizer's schedule to the next."""
        return self.epoch if self.recipe.optimizers[optimizer].schedule.advances == "epoch" else 1

    def __call__(self, key: GroupKey, option: str) -> np.ndarray:
        if option == "lr" and self.logged is not None:
            return self.shares[key] * self.logged
        optimizer = self.recipe.optimizers[key[0]]
        if not isinstance(optimizer.groups[key[1]].options.get(option), int | float):
            return np.zeros(1)  # the group lacks it, or has None for off
        own, period = self.recipe.values(*key, option), self.period(key[0])
        if len(own) == 1 or optimizer.schedule.follows_metric:
            return own[:1]
        if len(own) * period < self.steps:
            hint = "" if period > 1 else " If it steps once an epoch, give --steps-per-epoch."
            raise BadInput(f"The schedule ends after {len(own) * period:,} of {self.steps:,} steps.{hint}")
        return own[np.arange(self.steps) // period]


@dataclass(frozen=True)
class LogReading:
    """A recipe's options once a log has been checked against them, or has replaced its learning rates."""

    series: OptionSeries
    notes: list[str]
    doubts: list[str]
    """Why a port that rests on it is no match."""


def check_against_log(log: Log, series: OptionSeries, group_keys: list[GroupKey]) -> LogReading:
    """A recipe's own schedule is checked against the log. Only where it has none does the log replace it."""
    doubts = [log.gap] if log.gap else []
    follows_metric = any(each.schedule.follows_metric for each in series.recipe.optimizers)
    rates = {key: series(key, "lr") for key in group_keys}
    scheduled = [own for own in rates.values() if (own != own[0]).any()]
    if scheduled and not follows_metric:
        for shift in (0, series.epoch, 1, -series.epoch, -1):
            if any(not len(_mismatches(log, own, shift)) for own in scheduled):
                return LogReading(series, [*log.notes, _agreement(shift)], doubts)
        nearest = min(scheduled, key=lambda own: len(_mismatches(log, own, 0)))
        row = _mismatches(log, nearest, 0)[0]
        doubts.append(
            f"{log.name} is not the recipe's own schedule: at step {log.steps[row]:,} it has "
            f"{log.rates[row]:g}, and the recipe {nearest[log.steps[row]]:g}. The port follows the log."
        )

    peaks = {key: float(np.abs(own).max()) for key, own in rates.items()}
    distinct = sorted({peak for peak in peaks.values() if peak}, reverse=True)
    # A log of one group starts or peaks at that group's learning rate.
    matching = []
    for rate in (log.rates.max(), log.rates[0]):
        matching += [peak for peak in distinct if abs(peak - rate) <= _AS_LOGGED * peak]
    anchor, notes = next(iter(matching + distinct), 0.0), list(log.notes)
    if len(distinct) > 1 and matching:
        notes.append(f"It is taken to be that of the group at {anchor:g}; the others keep their proportion.")
    elif len(distinct) > 1:
        doubts.append(f"Nothing shows which group {log.name} is of. It was taken for the one at {anchor:g}.")
    logged = log.rates
    if log.gap:
        logged = values.fit_value(log.steps, log.rates, series.steps, series.epoch)(np.arange(series.steps))
        logged[log.steps] = log.rates
    shares = {key: peak / anchor if anchor else 1.0 for key, peak in peaks.items()}
    return LogReading(OptionSeries(series.recipe, series.steps, series.epoch, logged, shares), notes, doubts)


def _agreement(shift: int) -> str:
    if not shift:
        return "The log agrees with the recipe's own schedule, which the port follows."
    unit = "step" if abs(shift) == 1 else "epoch"
    direction, when = ("ahead of", "after") if shift > 0 else ("behind", "before")
    return (
        f"The log is shifted: it is one {unit} {direction} the recipe's own schedule, as when it is "
        f"written {when} the scheduler has stepped. The port follows the recipe's schedule."
    )


def _mismatches(log: Log, own: np.ndarray, shift: int) -> np.ndarray:
    """The rows of the log that do not hold the recipe's rate of `shift` steps later."""
    later = log.steps + shift
    known = (later >= 0) & (later < len(own))
    if not known.any():
        return np.arange(len(later))
    expected = own[later.clip(0, len(own) - 1)]
    tolerance = _AS_LOGGED * np.abs(expected) + 1e-6 * np.abs(own).max()
    return np.flatnonzero(known & (np.abs(log.rates - expected) > tolerance))
