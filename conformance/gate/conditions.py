"""Finds the option, pair or event that some recordings have in common and the unchanged ones lack."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from optconform.recording import tolerance
from optconform.reports.changes import Change
from optconform.reports.findings import Case, Finding, Recording

from .agreement import plainness

_MISS = 0.35
"""What an unchanged case counts against a condition that it meets. A changed one counts 1 for it. It is less,
because another option may hide a fault."""
_PLAIN_MISS = 1.5
"""The same for a case with at most `_PLAIN` options and events, in which little could hide one."""
_PLAIN = 4
_COSTS = {"on": 0.3, "event": 0.3, "is": 0.32, "event-is": 0.32, "off": 1.6, "unset": 2.5}
"""What each term of a condition must earn, so that the simplest that fits is taken. What a case
lacks must earn more, because a condition that is too narrow tells affected users that they are safe."""
_SUSPECT = 2
"""What an event counts for if its probe, and no other, has changed too."""
_APART = 10
"""Changes that are this many times as large as all the others may have a cause of their own."""
_MOST_CLUSTERS = 6
_LONG = 100
_SETTING_OPTIONS = ("group-all", "varying-all")
_TIE = 0.1
"""A condition that the same changed cases meet is a rival if it scores at most this much less."""


class Term(NamedTuple):
    """A fact about a case: an option is `on`, `off`, `unset` or has a value, or an event occurs."""

    test: Literal["on", "off", "unset", "is", "event", "event-is"]
    name: str
    value: str = ""


@dataclass(frozen=True)
class Cluster:
    """Changed recordings that meet one condition."""

    terms: tuple[Term, ...]
    changes: list[Change]
    is_everywhere: bool = True
    """False if the same condition leaves some path unchanged."""
    rivals: tuple[tuple[Term, ...], ...] = ()
    """The other conditions that the same cases meet, as when only one case changed."""
    is_rest: bool = False
    """Whether these are only what is left over, with no condition in common."""


def terms_of(case: Case, on_by_default: dict[str, bool]) -> frozenset[Term]:
    """Everything that a condition could say of a case."""
    terms = set()
    # An option that one group has, or that changes during the run, is on too.
    set_later = {name: True for event in _SETTING_OPTIONS for name, _ in case.events.get(event, [])}
    given = {name: bool(value) for name, value in case.options.items()}
    for name, is_on in (on_by_default | given | set_later).items():
        terms.add(Term("on" if is_on else "off", name))
        terms.add(Term("is", name, repr(case.options[name])) if name in case.options else Term("unset", name))
    for name, value in case.events.items():
        if name != "steps":
            terms |= {Term("event", name), Term("event-is", name, repr(value))}
        elif isinstance(value, int) and value > _LONG:
            terms.add(Term("event", name))
    return frozenset(terms)


class Locator:
    """Splits the changed recordings of one target into clusters, the largest change first."""

    def __init__(
        self,
        changes: Sequence[Change],
        unchanged: Sequence[Finding],
        recordings: Mapping[str, Recording],
        on_by_default: dict[str, bool],
        suspects: Collection[str] = (),
    ) -> None:
        self.changes, self.suspects = changes, {Term("event", name) for name in suspects}
        findings = [*(change.finding for change in changes), *unchanged]
        self.terms = [terms_of(finding.case, on_by_default) for finding in findings]
        self.resolutions = [tolerance.resolution(recordings[finding.recording]) for finding in unchanged]
        # A set of findings is the bits of an integer: the changed ones first, then the unchanged.
        self.having: dict[Term, int] = defaultdict(int)
        self.on_path: dict[str, int] = defaultdict(int)
        sizes = [len(finding.case.options) + len(finding.case.events) for finding in findings]
        self.plain = _bits([index for index, size in enumerate(sizes) if size <= _PLAIN])
        for index, finding in enumerate(findings):
            self.on_path[finding.path] |= 1 << index
            for term in self.terms[index]:
                self.having[term] |= 1 << index

    def clusters(self) -> Iterator[Cluster]:
        left = set(range(len(self.changes)))
        for _ in range(_MOST_CLUSTERS):
            if not left:
                return
            cluster, members = self._outsized(left) or self._best(left, ())
            yield cluster
            left -= members
        if left:
            yield Cluster((), [self.changes[index] for index in sorted(left)], is_rest=True)

    def _outsized(self, left: set[int]) -> tuple[Cluster, set[int]] | None:
        """The cluster of the largest changes, if they stand apart and one condition accounts for them."""
        ranked = sorted(left, key=lambda index: -self.changes[index].size)
        for count in range(1, len(ranked)):
            above, below = (self.changes[index].size for index in ranked[count - 1 : count + 1])
            # Where an option is 0, any change of a formula can grow without bound.
            is_everyday = any(all(self.changes[i].finding.case.options.values()) for i in ranked[:count])
            if above > _APART * below and is_everyday and (count >= 3 or math.isinf(above) or not below):
                cluster, members = self._best(set(ranked[:count]), ranked[count:])
                if cluster.terms and len(cluster.rivals) < 3 and len(members) >= 0.8 * count:
                    members |= {index for index in left if self._meeting(cluster.terms) >> index & 1}
                    return replace(cluster, changes=[self.changes[i] for i in sorted(members)]), members
        return None

    def _best(self, wanted: set[int], smaller: Collection[int]) -> tuple[Cluster, set[int]]:
        """The condition that most of `wanted` meet, and fewest of the unchanged or `smaller` ones."""
        size = statistics.median(self.changes[index].size or math.inf for index in wanted)
        # A case that could not have shown a change of this size says nothing against it.
        sharp = [
            len(self.changes) + i for i, resolution in enumerate(self.resolutions) if resolution < size / 3
        ]
        hits, misses = _bits(wanted), _bits([*sharp, *smaller])
        examples = sorted(wanted, key=lambda index: plainness(self.changes[index].finding))
        pools = [sorted(self.terms[index]) for index in dict.fromkeys([*examples[:2], examples[-1]])]
        conditions = [terms for pool in pools for n in (0, 1, 2) for terms in itertools.combinations(pool, n)]
        scores = {terms: self._score(terms, hits, misses) for terms in dict.fromkeys(conditions)}
        best = max(scores, key=scores.__getitem__)

        meeting = self._meeting(best)
        members = {index for index in wanted if meeting >> index & 1}
        rivals: dict[frozenset[str], tuple[Term, ...]] = {}
        for terms in sorted(scores, key=scores.__getitem__, reverse=True):
            names = frozenset(term.name for term in terms)
            apart = self._meeting(terms) ^ meeting
            is_alike = not apart & hits and (not apart & misses or scores[terms] >= scores[best] - _TIE)
            if (
                is_alike
                and len(terms) == len(best)
                and all(term.test not in ("off", "unset") for term in terms)
            ):
                rivals.setdefault(names, terms)
        rivals.pop(frozenset(term.name for term in best), None)
        is_everywhere = not any(
            self._is_clear(path & meeting & misses)
            for path in self.on_path.values()
            if not path & meeting & hits
        )
        changes = [self.changes[index] for index in sorted(members)]
        return Cluster(best, changes, is_everywhere, tuple(rivals.values())), members

    def _is_clear(self, unchanged: int) -> bool:
        """Whether these cases clear a path. In a single busy one, another option may hide the fault."""
        return bool(unchanged & self.plain) or unchanged.bit_count() > 1

    def _meeting(self, terms: Sequence[Term]) -> int:
        meeting = -1
        for term in terms:
            meeting &= self.having[term]
        return meeting

    def _score(self, terms: Sequence[Term], hits: int, misses: int) -> float:
        meeting = self._meeting(terms)
        score = _SUSPECT * len(self.suspects.intersection(terms)) - sum(_COSTS[term.test] for term in terms)
        for path in self.on_path.values():
            if found := meeting & path & hits:
                against = meeting & path & misses
                score += found.bit_count()
                score -= (
                    _MISS * (against & ~self.plain).bit_count()
                    + _PLAIN_MISS * (against & self.plain).bit_count()
                )
        return score


def _bits(indices: Collection[int]) -> int:
    return sum(1 << index for index in indices)
