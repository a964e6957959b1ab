"""Finds a rule on kinds of layer and parts of names that sorts a model's tensors into their groups.

The rule must hold in another framework, where the same model has other tensors:
`blocks.0.attn.in_proj_weight` may be three kernels under `block_0/attention`. So it uses as little of each
name as will do.
"""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from optconform.adapters.recipe import Tensor
from optconform.adapters.twin import USUAL_LEAVES


@dataclass(frozen=True)
class TensorKind:
    """Something that every framework can say of a tensor."""

    holds: Callable[[Tensor], bool]
    noun: str


KINDS = {
    "is_bias": TensorKind(lambda tensor: tensor.role == "bias", "biases"),
    # Keras and flax give the biases of attention two dimensions, where torch gives them one.
    "is_vector": TensorKind(lambda tensor: tensor.role == "bias" or len(tensor.shape) < 2, "vectors"),
    "in_norm": TensorKind(lambda tensor: tensor.layer == "norm", "norms"),
    "in_embedding": TensorKind(lambda tensor: tensor.layer == "embedding", "embeddings"),
    "in_convolution": TensorKind(lambda tensor: tensor.layer == "convolution", "convolutions"),
}
"""By their names in `ported.py`. The earlier ones carry over to another framework more surely."""
_PORTABLE_KINDS = ("is_bias", "is_vector", "in_norm")
_MOST_MERGES = 50

KindTest = tuple[str, bool]
"""One of `KINDS`, and whether it must hold."""


@dataclass(frozen=True)
class Branch:
    """The tensors that pass all these tests go to this group."""

    tests: tuple[KindTest, ...]
    group: int


@dataclass(frozen=True)
class Clause:
    """Sorts the tensors whose names have one of these phrases. With no phrase, it takes all that are left."""

    phrases: tuple[str, ...]
    branches: tuple[Branch, ...]
    """The first that a tensor passes decides. The last has no tests."""


def words(name: str) -> tuple[str, ...]:
    """As `ported.py` splits a name: `blocks.0`, `block_0` and `Block0` give the same words."""
    return tuple(word.removesuffix("s") for word in _spelled(name))


def _spelled(name: str) -> list[str]:
    return re.findall(r"\^|\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _has_number(phrase: str) -> bool:
    return any(word.isdigit() for word in words(phrase))


def find(tensors: Sequence[Tensor], groups: Sequence[int]) -> list[Clause] | None:
    """The clauses that put each tensor in its group, to be tried in order. None if names cannot tell."""
    everything = range(len(tensors))
    search = _Search(tensors, groups, (*_PORTABLE_KINDS, "in_embedding"))
    if branches := search.branches(everything):
        return [Clause((), branches)]
    clauses = _Search(tensors, groups, _PORTABLE_KINDS).clauses()
    # The numbers that a Sequential gives its layers mean nothing in another framework.
    is_poor = not clauses or any(re.match(r"\^ \d", phrase) for each in clauses for phrase in each.phrases)
    if is_poor and (branches := _Search(tensors, groups, tuple(KINDS)).branches(everything)):
        return [Clause((), branches)]
    return clauses


@functools.lru_cache(4096)
def _branches(
    cases: frozenset[tuple[frozenset[KindTest], int]], kinds: tuple[str, ...]
) -> tuple[Branch, ...]:
    """Branches that give each case, a set of passed tests, its group. None at all if kinds cannot tell."""
    if len({passed for passed, _ in cases}) < len(cases):
        return ()
    tests = [(kind, wanted) for wanted in (True, False) for kind in kinds]
    found, left = [], set(cases)
    while len({group for _, group in left}) > 1:
        for size in range(1, len(kinds) + 1):
            taken = {
                chosen: {case for case in left if case[0].issuperset(chosen)}
                for chosen in itertools.combinations(tests, size)
            }
            pure = [chosen for chosen, own in taken.items() if len({group for _, group in own}) == 1]
            if pure:
                break
        # A test that names what a tensor is reads better than one that names what it is not.
        best = max(pure, key=lambda chosen: (all(wanted for _, wanted in chosen), len(taken[chosen])))
        found.append(Branch(best, next(iter(taken[best]))[1]))
        left -= taken[best]
    return (*found, Branch((), left.pop()[1]))


class _Search:
    """Covers the tensors with phrases, within each of which `kinds` tell the groups apart."""

    def __init__(self, tensors: Sequence[Tensor], groups: Sequence[int], kinds: tuple[str, ...]) -> None:
        self.tensors, self.kinds = tensors, kinds
        self.cases = [
            (frozenset((kind, KINDS[kind].holds(tensor)) for kind in kinds), group)
            for tensor, group in zip(tensors, groups, strict=True)
        ]

    def branches(self, indices: Iterable[int]) -> tuple[Branch, ...]:
        return _branches(frozenset(self.cases[index] for index in indices), self.kinds)

    @functools.cached_property
    def holders(self) -> dict[str, set[int]]:
        """The tensors that have each phrase. Phrases from nearer the start of a name come first."""
        found: dict[tuple[str, ...], set[int]] = defaultdict(set)
        usable: dict[tuple[str, ...], tuple[tuple[int, int], str]] = {}
        for index, tensor in enumerate(self.tensors):
            spelled, plain = _spelled(f"^{tensor.name}"), words(f"^{tensor.name}")
            # `weight` is `kernel` elsewhere, and a number means something only after its word.
            last = len(plain) - (1 if re.split("[./]", tensor.name)[-1] in USUAL_LEAVES else 0)
            for start, end in itertools.combinations(range(len(plain) + 1), 2):
                found[plain[start:end]].add(index)
                if 1 < end <= last and not plain[start].isdigit():
                    rank = (start or len(plain), end - start)
                    entry = (rank, " ".join(spelled[start:end]))
                    usable[plain[start:end]] = min(usable.get(plain[start:end], entry), entry)
        return {phrase: found[key] for key, (_, phrase) in sorted(usable.items(), key=lambda item: item[1])}

    def clauses(self) -> list[Clause] | None:
        """A single word if one will do, or else the phrases that take most tensors at a time."""
        for phrase in self.holders:
            if not _has_number(phrase) and (found := self.assemble([phrase])):
                return found
        phrases, left = list[str](), set(range(len(self.tensors)))
        while left:
            taken = {phrase: own & left for phrase, own in self.holders.items()}
            pure = [phrase for phrase, own in taken.items() if own and self.branches(own)]
            if not pure:
                return None
            for phrase in sorted(pure, key=lambda phrase: -len(taken[phrase])):
                if taken[phrase] <= left:
                    phrases.append(phrase)
                    left -= taken[phrase]
                elif taken[phrase] & left:
                    break  # what is left of it may now make a better clause than those that follow
        # Where a rule counts layers, a tensor with an unknown number must raise and not fall through:
        # on a model that counts from elsewhere, every group could have its size and be the wrong one.
        for phrase in [] if any(map(_has_number, phrases)) else phrases[:_MOST_MERGES]:
            fewer = [each for each in phrases if each != phrase]
            if self.assemble(fewer):
                phrases = fewer
        return self.assemble(phrases)

    def assemble(self, phrases: Sequence[str]) -> list[Clause] | None:
        """The clauses for these phrases and for the rest, if kinds tell the groups apart within each."""
        clauses, left = list[Clause](), set(range(len(self.tensors)))
        for phrase in phrases:
            own = self.holders[phrase] & left
            if not own or not (branches := self.branches(own)):
                return None
            left -= own
            if clauses and clauses[-1].branches == branches:
                clauses[-1] = Clause((*clauses[-1].phrases, phrase), branches)
            else:
                clauses.append(Clause((phrase,), branches))
        if not left:
            return clauses
        branches = self.branches(left)
        return [*clauses, Clause((), branches)] if branches else None


def group_names(clauses: Sequence[Clause]) -> dict[int, str]:
    """A name for each group, after the first branch that leads to it."""
    names: dict[int, str] = {}
    ways = Counter(branch.group for clause in clauses for branch in clause.branches)
    for clause in clauses:
        for branch in clause.branches:
            nouns = [
                KINDS[kind].noun if wanted else f"not {KINDS[kind].noun}" for kind, wanted in branch.tests
            ]
            place = [phrase.removeprefix("^ ") for phrase in clause.phrases[:1]]
            name = ", ".join([*place, *nouns]) or "the rest"
            if ways[branch.group] > 1:
                name += " and more"
            if name in names.values() or name == "frozen":
                name = f"{name} ({branch.group})"
            names.setdefault(branch.group, name)
    return names


def group_of(clauses: Sequence[Clause], tensor: Tensor) -> int | None:
    """The group that the clauses give a tensor of any model, as `ported.py` would. None if none takes it."""
    name = f" {' '.join(words(f'^{tensor.name}'))} "
    for clause in clauses:
        if not clause.phrases or any(f" {' '.join(words(phrase))} " in name for phrase in clause.phrases):
            for branch in clause.branches:
                if all(KINDS[kind].holds(tensor) == wanted for kind, wanted in branch.tests):
                    return branch.group
    return None
