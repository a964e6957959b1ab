"""How long a run is, where its loop is in a library and cannot be rehearsed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..recipe import DEFAULT_STEPS
from .frames import RunningLine

# What training loops call their limits, in a variable or an attribute of theirs.
_UPDATES = ("max_steps", "max_train_steps", "num_training_steps", "max_iters")
_EPOCHS = ("max_epochs", "num_train_epochs", "num_epochs")
_EPOCHS_TO_FOLLOW = 10_000


def stated(places: Sequence[RunningLine], steps_per_epoch: int) -> tuple[int, int]:
    """The updates and the epochs of the run, each 0 if it is not known or is not what ends it."""
    updates, epochs = _limit(places, _UPDATES), _limit(places, _EPOCHS)
    by_epochs = epochs * steps_per_epoch
    if epochs and (not updates or 0 < by_epochs <= updates):
        return by_epochs, epochs
    return updates, 0


def _limit(places: Sequence[RunningLine], names: Sequence[str]) -> int:
    for place in reversed(places):
        variables = place.frame.f_locals
        for name in names:
            values = [variables.get(name), getattr(variables.get("self"), "__dict__", {}).get(name)]
            if found := [value for value in values if type(value) is int and value > 0]:
                return found[0]
    return 0


def epochs_to_follow(updates: int, steps_per_epoch: int) -> int:
    """For a schedule that advances by epoch, where only the updates, or nothing, is known of the run."""
    if steps_per_epoch:
        return math.ceil((updates or DEFAULT_STEPS) / steps_per_epoch)
    return min(updates or _EPOCHS_TO_FOLLOW, _EPOCHS_TO_FOLLOW)
