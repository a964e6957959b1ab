"""What a script or factory sets up, in words and numbers that are ready to show."""

from msgspec import Struct


class RateCurve(Struct, frozen=True):
    """One parameter group's learning rate over the run, at no more than a few hundred points."""

    name: str
    steps: list[int]
    rates: list[float]


class Outline(Struct, frozen=True, omit_defaults=True):
    """A recipe as its owner would describe it."""

    summary: str
    """A few words, as in "AdamW, 2 groups, cosine with warm-up"."""
    facts: dict[str, str] = {}
    """In the order to show them, as in `{"Schedule": "CosineAnnealingLR(T_max=90000), each update"}`."""
    columns: list[str] = []
    """The headings of the table of parameter groups."""
    groups: list[list[str]] = []
    """A row for each group, and for frozen or left-out tensors."""
    curves: list[RateCurve] = []
    not_checked: list[str] = []
    """Phrases that can follow "Not checked:"."""
