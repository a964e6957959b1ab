"""What a recipe does to a tensor, in no framework's terms."""

from collections.abc import Mapping
from dataclasses import dataclass

from optconform.reference.engine import Family

from .values import Value


@dataclass(frozen=True, eq=False)
class Method:
    """The update rule of one optimizer, as far as the recipe's own run can show it."""

    family: Family
    flags: tuple[str, ...]
    """The switches that are on, such as `nesterov`."""
    fitting: tuple[Mapping[str, str], ...]
    """Every combination of answers that fits. With this recipe's values they all take the same steps."""


@dataclass(frozen=True, eq=False)
class Treatment:
    """A rule with its hyperparameters by role. A role that is off for the whole optimizer is left out."""

    method: Method
    values: Mapping[str, Value]
