"""What a recipe does to a tensor, in no framework's terms."""

from collections.abc import Mapping
from dataclasses import dataclass

from optconform.reference.engine import Family

from .values import Value


@dataclass(frozen=True, eq=False)
class IdentifiedRule:
    """The update rule of one optimizer, as far as the recipe's own run can show it."""

    family: Family
    flags: tuple[str, ...]
    """The switches that are on, such as `nesterov`."""
    fitting: tuple[Mapping[str, str], ...]
    """Every combination of answers that fits. With this recipe's values they all take the same steps."""


def disagreements(first: Mapping[str, str], second: Mapping[str, str]) -> int:
    """How many traits both answer, and differently."""
    return len([trait for trait in first.keys() & second.keys() if first[trait] != second[trait]])


@dataclass(frozen=True, eq=False)
class Treatment:
    """A rule with its hyperparameters by role. A role that is off for the whole optimizer is left out."""

    method: IdentifiedRule
    values: Mapping[str, Value]
