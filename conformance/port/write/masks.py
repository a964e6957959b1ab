"""Turns a set of the stand-in model's tensors into a rule on names and shapes, which fits any model."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

TENSORS = ("hidden weight", "hidden bias", "norm scale", "norm bias", "output weight", "output bias")
_ALL = frozenset(range(len(TENSORS)))
_TESTS = {
    "bias": ({1, 3, 5}, "is a bias", "is not a bias"),
    "vector": ({1, 2, 3, 5}, "has fewer than two dimensions", "has two or more dimensions"),
    "norm": ({2, 3}, "is in a normalization layer", "is not in a normalization layer"),
    "output": ({4, 5}, 'has "output" in its name', 'lacks "output" in its name'),
    "hidden": ({0, 1}, 'has "hidden" in its name', 'lacks "hidden" in its name'),
}
"""The tensors that pass each test, and its words. The earlier ones carry over to other models better."""

Literal = tuple[str, bool]
Spelling = Mapping[str, tuple[str, str]]
"""A destination's code for each test, and for its opposite."""
T = TypeVar("T", bound=tuple[object, ...])
_PLAIN = 26
"""The cost below which a rule is one test, and not its opposite."""


@dataclass(frozen=True)
class Mask:
    """Holds for a tensor that passes every test of any one of the `terms`."""

    terms: tuple[tuple[Literal, ...], ...]

    def code(self, spelling: Spelling) -> str:
        terms = (" and ".join(spelling[test][not wanted] for test, wanted in term) for term in self.terms)
        return " or ".join(terms)

    def __str__(self) -> str:
        return "a tensor that " + self.code({test: words[1:] for test, words in _TESTS.items()})

    @property
    def cost(self) -> int:
        literals = [literal for term in self.terms for literal in term]
        return 5 * (len(self.terms) - 1) + sum(
            20 + [*_TESTS].index(test) + 6 * (not wanted) for test, wanted in literals
        )

    @property
    def tensors(self) -> frozenset[int]:
        def passes(tensor: int) -> bool:
            return any(all((tensor in _TESTS[t][0]) == wanted for t, wanted in term) for term in self.terms)

        return frozenset(filter(passes, _ALL))


@functools.cache
def _cheapest() -> dict[frozenset[int], Mask]:
    """The simplest rule for every set of tensors."""
    literals = list(itertools.product(_TESTS, (True, False)))
    terms = [*itertools.combinations(literals, 1), *itertools.combinations(literals, 2)]
    found: dict[frozenset[int], Mask] = {}

    def keep(masks: Iterator[Mask]) -> None:
        for mask in sorted(masks, key=lambda mask: mask.cost):
            found.setdefault(mask.tensors, mask)

    keep(Mask((term,)) for term in terms)
    single = list(found.values())
    for _ in range(2):
        keep(Mask(mask.terms + more.terms) for mask in list(found.values()) for more in single)
    return found


def mask_of(tensors: Sequence[int]) -> Mask:
    """The simplest rule that picks just these."""
    return _cheapest()[frozenset(tensors)]


def partition(values: Sequence[T]) -> list[tuple[Mask | None, T]]:
    """Each distinct value of the tensors, with its rule. The last has none: it is for all that remain."""
    groups = {value: [i for i, each in enumerate(values) if each == value] for value in values}
    if len(groups) == 1:
        return [(None, values[0])]

    def lateness(group: tuple[Mask, tuple[object, ...]]) -> tuple[int, bool, int]:
        # Among plain rules, the tensors that no rule names should be the ones that are trained or decayed.
        mask, value = group
        return max(mask.cost, _PLAIN), bool(value[0]), mask.cost

    *first, (_, rest) = sorted(((mask_of(own), value) for value, own in groups.items()), key=lateness)
    return [*first, (None, rest)]
