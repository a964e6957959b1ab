"""One difference between two recipes, and the comparisons that all of their parts share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from optconform.adapters.recipe import CODE
from optconform.reports.recipe import StoredPart

from . import words
from .curves import TOLERANCE

WHOLE_UPDATE = 1.0
"""The size of a change after which the update has nothing in common with the old one."""


@dataclass(frozen=True)
class RecipeDifference:
    """One thing that is not as it was."""

    part: str
    """`parameters`, `optimizers`, `groups`, `schedule`, `loop`, `mistakes` or `coverage`."""
    what: str
    size: float = 0.0
    """As a share of the update, where the change itself gives it."""
    fails: bool = True
    """Otherwise it is only a notice: training is the same."""
    advice: str = ""
    reshapes: bool = False
    """Whether the miniatures are no longer the same, so that their findings cannot be compared."""
    distance: float = 0.0
    """How far a setting has moved, from 0 to 1. It ranks a change that has no size."""
    optimizer: int = 0
    """The index of the one whose options or schedule it is about."""


@dataclass
class PartChanges:
    """How two lists of schedulers, wrappers or averagers differ, in phrases."""

    replaced: list[str] = field(default_factory=list)
    """It has one phrase if they are not the same classes or functions. The other lists are then empty."""
    edited: list[str] = field(default_factory=list)
    """The arguments whose values changed."""
    one_sided: list[str] = field(default_factory=list)
    """The arguments that only one side has, as after a renaming or in another release."""


def same(old: Any, new: Any) -> bool:
    """None, 0 and False all mean "off", and releases swap them freely."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, int) and isinstance(new, int):
        return old == new
    if isinstance(old, int | float) and isinstance(new, int | float):
        return math.isclose(old, new, rel_tol=TOLERANCE / 4)
    return bool(old == new or (not old and not new))


def went(subject: str, old: Any, new: Any) -> str:
    return f"{subject} went from {words.value(old)} to {words.value(new)}"


def relative_change(old: Any, new: Any) -> float:
    """Returns 0 unless both are numbers."""
    if isinstance(old, int | float) and isinstance(new, int | float):
        return abs(new - old) / abs(old) if old else WHOLE_UPDATE
    return 0.0


def distance(old: Any, new: Any) -> float:
    """`RecipeDifference.distance`. A decay such as 0.999 counts by what it lacks of 1."""
    if not isinstance(old, int | float) or not isinstance(new, int | float):
        return 1.0
    if 0.5 <= old < 1 and 0.5 <= new < 1:
        old, new = 1 - old, 1 - new
    return min(1.0, abs(new - old) / (max(abs(old), abs(new)) or 1))


def part_changes(
    old: Sequence[StoredPart], new: Sequence[StoredPart], subject: str, told: Sequence[list[Any]] = ()
) -> PartChanges:
    """`told` are the pairs of an old and a new value that another difference reports."""
    if [part.name for part in old] != [part.name for part in new]:
        return PartChanges(replaced=[f"{subject} went from {words.parts(old)} to {words.parts(new)}"])
    changes = PartChanges()
    for was, now in zip(old, new, strict=True):
        for name in now.arguments | was.arguments:
            before, after = was.arguments.get(name), now.arguments.get(name)
            is_measured = name == "decay"  # from a nudge in float32, so its last digit may vary
            if same(before, after) or (is_measured and 0 < relative_change(before, after) < TOLERANCE):
                continue
            if any(same([before, after], pair) for pair in told):
                continue
            if name not in was.arguments:
                changes.one_sided.append(f"{now.name} now has `{name}`")
            elif name not in now.arguments:
                changes.one_sided.append(f"{now.name} no longer has `{name}`")
            elif name == CODE:
                changes.edited.append("the code that sets the learning rate changed")
            else:
                changes.edited.append(went(f"{now.name}'s `{name}`", before, after))
    return changes
