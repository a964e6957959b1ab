"""Folds the names of repeated layers into one, as in `layers.{0..11}.weight`, and unfolds them again."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from optconform.errors import BadInput
from optconform.reports import summary

_NUMBER = re.compile(r"(?<!\d)(0|[1-9]\d{0,8})(?!\d)")
_BRACES = re.compile(r"\{(\d{1,9}(?:(?:,|\.\.)\d{1,9})*)\}")
MOST_TENSORS = 1_000_000
"""The most that one folded name may stand for."""


def tidy(name: str) -> str:
    """A tensor's name without the braces that folding uses."""
    return name.replace("{", "(").replace("}", ")")


def fold(names: Iterable[str]) -> list[str]:
    """The fewest patterns, in the order of their first names, that unfold to exactly these."""
    numbered: dict[tuple[str, ...], list[tuple[int, ...]]] = {}
    for name in dict.fromkeys(names):
        pieces = _NUMBER.split(name)
        numbered.setdefault(tuple(pieces[::2]), []).append(tuple(map(int, pieces[1::2])))
    patterns = []
    for texts, numbers in numbered.items():
        for box in _boxes(numbers):
            pairs = itertools.zip_longest(texts, map(_spelled, box), fillvalue="")
            patterns.append("".join(itertools.chain.from_iterable(pairs)))
    return patterns


def _boxes(numbers: Sequence[tuple[int, ...]]) -> Iterator[tuple[tuple[int, ...], ...]]:
    """Splits tuples of numbers into sets that hold every combination of their columns' values."""
    if not numbers[0]:
        yield ()
        return
    firsts: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for first, own in summary.grouped(numbers, lambda each: each[0]).items():
        for box in _boxes([each[1:] for each in own]):
            firsts.setdefault(box, []).append(first)
    for box, values in firsts.items():
        yield (tuple(sorted(values)), *box)


def _spelled(values: Sequence[int]) -> str:
    if len(values) == 1:
        return str(values[0])
    items = []
    for _, pairs in itertools.groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [value for _, value in pairs]
        items += [f"{run[0]}..{run[-1]}"] if len(run) > 2 else list(map(str, run))
    return "{" + ",".join(items) + "}"


def unfold(pattern: str) -> list[str]:
    """Returns the names that a pattern of `fold` stands for."""
    pieces = _BRACES.split(pattern)
    runs = [[item.split("..") for item in piece.split(",")] for piece in pieces[1::2]]
    ranges = [[range(int(ends[0]), int(ends[-1]) + 1) for ends in own] for own in runs]
    if math.prod(sum(map(len, own)) for own in ranges) > MOST_TENSORS:
        raise BadInput(f"A recipe names more than {MOST_TENSORS:,} tensors as `{pattern[:80]}`.")
    choices: list[Sequence[str]] = [[text] for text in pieces]
    choices[1::2] = [list(map(str, itertools.chain(*own))) for own in ranges]
    return ["".join(parts) for parts in itertools.product(*choices)]


def unfold_all(patterns: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in unfold(pattern)]


def described(names: Sequence[str], most: int = 4) -> str:
    """As in "4 tensors, `layers.{0,1}.norm.weight` and `norm.weight`"."""
    patterns = [f"`{pattern}`" for pattern in fold(names)]
    shown = summary.listed(patterns) if len(patterns) <= most else f"{', '.join(patterns[:most])} and others"
    return shown if len(names) == 1 else f"{len(names):,} tensors, {shown}"
