"""Findings that differ or are wrong, and their causes. These follow from results, and are not stored."""

from typing import Literal

from msgspec import Struct

from .findings import Finding, Gap
from .outline import RateCurve

ChangeKind = Literal[
    "changed", "raises", "gone", "new", "fixed", "vaguer", "no-hardware", "not-comparable", "amiss"
]


class Change(Struct, frozen=True):
    """One finding that is not what it was, or what it should be.

    Across releases `old` is the baseline's. Across paths it is the first path's. A finding that is `amiss`
    by itself has only `new`.
    """

    kind: ChangeKind
    old: Finding | None
    new: Finding | None
    sentence: str
    """The old and the new behaviour, in words."""
    gap: Gap | None = None
    """`expected` is the old side and `observed` the new."""
    effect: str = ""
    """What it does to training, as in "updates are up to 4% smaller"; empty if that was not measured."""
    size: float = 0.0
    """How much, as a share of the update. It is infinite for NaN, and 0 if it was not measured."""

    @property
    def finding(self) -> Finding:
        finding = self.new or self.old
        assert finding
        return finding


class Cause(Struct, frozen=True):
    """Changes that look like one change or fault of a framework. The first is the plainest example."""

    who: str
    """The targets, in a few words."""
    what: str
    """What happens, when, and how much, in the user's terms."""
    changes: list[Change]
    size: float = 0.0
    """As in `Change`."""
    affects: str = ""
    """A sentence that says whose training it reaches."""
    advice: str = ""
    """A sentence that says what to do."""
    waiver: str = ""
    """The reason, if these are waived."""
    curves: list[RateCurve] = []
    """The learning rate before and now, where a recipe's schedule has changed."""

    @property
    def title(self) -> str:
        return f"{self.who}: {self.what}"

    @property
    def findings(self) -> list[Finding]:
        return [change.finding for change in self.changes]


class Upgrade(Struct, frozen=True):
    """What changed from one environment of merged results to the next."""

    old: int
    new: int
    causes: list[Cause]
