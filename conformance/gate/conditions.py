"""Finds the options and events that the changed recordings have in common, and the unchanged ones lack.

An explanation is a few conditions, such that each changed case meets one. The likeliest is taken. A cost here
is the negative logarithm of a probability, so costs add up. An explanation pays for each condition and term
that it has, and for each unchanged case that meets a condition, where another option must have hidden the
fault.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from optconform.recording import tolerance
from optconform.reports.changes import Change
from optconform.reports.findings import Case, Finding, Recording

from .agreement import plainness
from .terms import Condition, Term, terms_of

_CONDITION_COST = 6.0
"""Most releases change one thing."""
_TERM_COSTS = {
    **dict.fromkeys(["on", "event"], 0.0),
    **dict.fromkeys(["given", "kind", "event-is", "sets"], 0.2),
    "is": 0.5,
    "kept-on": 1.5,
    "off": 4.0,
    "unset": 5.0,
}
"""On top of the cost of choosing its option or event. What a case lacks is seldom what a fault needs."""
_SUSPECT_COST = 1.0
"""The cost of choosing an option or event that a changed probe or law is about."""
_SHOWN, _HIDDEN = 3, 1
"""The Beta prior on how often a fault shows where its condition is met: three times in four."""
_PLAIN, _PLAIN_WEIGHT = 4, 3
"""A case with no event, or so few settings, has little to hide a fault. Unchanged, it counts for three."""
_RIVAL = 1.6
"""A condition that is at least a fifth as likely as the best is named beside it."""
_CASES_FOR_A_TERM = 3
"""Where no plain case changed, it takes more busy ones than this to be sure of each term."""
MOST_RIVALS = 2
_UNEXPLAINED_COSTS = (0.5, 2.0, 8.0)
"""Guesses at what a case costs that is left to a later condition. The best condition for each is tried."""
_MOST_CONDITIONS = 4
_APART = 10
"""Changes that are this many times as large as all the others may have a cause of their own."""

Cases = int
"""A set of cases, as the bits of an integer. The lowest bit is the plainest case."""


@dataclass(frozen=True)
class Cluster:
    """Changed recordings that meet one condition."""

    terms: Condition
    changes: list[Change]
    is_everywhere: bool = True
    """False if the same condition leaves some path unchanged."""
    rivals: tuple[Condition, ...] = ()
    """The other conditions that fit about as well, as when only one case changed."""
    is_rest: bool = False
    """Whether these are only what is left over, with no condition in common."""

    @property
    def is_certain(self) -> bool:
        """Whether enough cases changed to pin the condition down."""
        cases = {change.finding.case for change in self.changes}
        has_evidence = len(cases) > _CASES_FOR_A_TERM * len(self.terms) or any(map(_is_plain, cases))
        return has_evidence and not self.is_rest and len(self.rivals) <= MOST_RIVALS


class Locator:
    """Splits the changed recordings of one target into clusters."""

    def __init__(
        self,
        changes: Sequence[Change],
        unchanged: Sequence[Finding],
        recordings: Mapping[str, Recording],
        on_by_default: dict[str, bool],
        suspects: Collection[str] = (),
    ) -> None:
        self.changes, self.suspects = changes, suspects
        self.unchanged = [(f, tolerance.resolution(recordings[f.recording])) for f in unchanged]
        """Each with the smallest change that it would have shown."""
        findings = sorted([*(change.finding for change in changes), *unchanged], key=plainness)
        cases = sorted(dict.fromkeys(finding.case for finding in findings), key=_settings)
        self.bits = {case: 1 << index for index, case in enumerate(cases)}
        self.terms = {self.bits[case]: terms_of(case, on_by_default) for case in cases}
        self.plain = sum(bit for case, bit in self.bits.items() if _is_plain(case))
        self.having: dict[Term, Cases] = defaultdict(int)
        for bit, terms in self.terms.items():
            for term in terms:
                self.having[term] |= bit
        self.cost_of_choosing = math.log(1 + len(_subjects(tuple(self.having))))

    def clusters(self) -> Iterator[Cluster]:
        """Every change is in one of them."""
        left = list(self.changes)
        while outsized := self._outsized(left):
            yield outsized
            left = self._outside(outsized.terms, left)
        changed, unchanged = self._cases(left), self._unchanged_beside(left)
        for condition in self._explanation(changed, unchanged, _MOST_CONDITIONS)[1]:
            yield self._cluster(condition, left, self._cases(left), unchanged)
            left = self._outside(condition, left)
        if left:
            yield Cluster((), left, is_rest=True)

    def _outsized(self, left: Sequence[Change]) -> Cluster | None:
        """The cluster of the largest changes, if they stand apart and one condition accounts for them."""
        ranked = sorted(left, key=lambda change: -change.size)
        for count in range(1, len(ranked)):
            larger, above, below = ranked[:count], ranked[count - 1].size, ranked[count].size
            # Where an option is 0, any change of a formula can grow without bound.
            is_everyday = any(all(change.finding.case.options.values()) for change in larger)
            if (
                above > _APART * below
                and is_everyday
                and (cluster := self._of_larger(larger, ranked[count:]))
            ):
                return cluster
        return None

    def _of_larger(self, larger: list[Change], smaller: list[Change]) -> Cluster | None:
        """The cluster of a condition that tells larger changes from smaller better than chance does."""
        changed, others = self._cases(larger), self._unchanged_beside(larger, smaller)
        condition = self._explanation(changed, others, _MOST_CONDITIONS)[1][0]
        slight = self._cases(smaller) & ~changed
        unexplained = (changed & ~self._meeting(condition)).bit_count()
        cost = self._cost(condition, changed, slight) + unexplained * max(_UNEXPLAINED_COSTS)
        by_chance = -_log_beta(1 + changed.bit_count(), 1 + slight.bit_count())
        if condition and cost < by_chance:
            return self._cluster(condition, [*larger, *smaller], changed, others)
        return None

    def _unchanged_beside(self, changes: Sequence[Change], smaller: Iterable[Change] = ()) -> Cases:
        """The other cases on the paths of these changes that would have shown one of their size."""
        if not changes:
            return 0
        paths = {change.finding.path for change in changes}
        size = statistics.median(change.size or math.inf for change in changes)
        others = [finding for finding, resolution in self.unchanged if resolution < size / 3]
        others += [change.finding for change in smaller]
        return self._bits_of(finding for finding in others if finding.path in paths) & ~self._cases(changes)

    def _explanation(self, changed: Cases, unchanged: Cases, room: int) -> tuple[float, list[Condition]]:
        """The cheapest list of at most `room` conditions that is found, with its cost."""
        if not changed or not room:
            return changed.bit_count() * max(_UNEXPLAINED_COSTS), []
        costs = self._costs(changed, unchanged)
        left = {condition: changed & ~self._meeting(condition) for condition in costs}
        promising = [
            min(costs, key=lambda condition: costs[condition] + guess * left[condition].bit_count())
            for guess in _UNEXPLAINED_COSTS
        ]
        explanations = []
        for condition in dict.fromkeys(promising):
            cost, rest = self._explanation(left[condition], unchanged & ~self._meeting(condition), room - 1)
            explanations.append((costs[condition] + cost, [condition, *rest]))
        return min(explanations)

    def _costs(self, changed: Cases, unchanged: Cases) -> dict[Condition, float]:
        """Those of the conditions that the plainest changed case meets, since one of them must be true."""
        terms = sorted(self.terms[changed & -changed])
        pairs = [(one, other) for one, other in itertools.combinations(terms, 2) if one.name != other.name]
        conditions: list[Condition] = [(), *((term,) for term in terms), *pairs]
        return {condition: self._cost(condition, changed, unchanged) for condition in conditions}

    def _cost(self, condition: Condition, changed: Cases, unchanged: Cases) -> float:
        meeting = self._meeting(condition)
        shown, hidden = (meeting & changed).bit_count(), meeting & unchanged
        weight = (hidden & ~self.plain).bit_count() + _PLAIN_WEIGHT * (hidden & self.plain).bit_count()
        likelihood = _log_beta(_SHOWN + shown, _HIDDEN + weight) - _log_beta(_SHOWN, _HIDDEN)
        return _CONDITION_COST + sum(map(self._term_cost, condition)) - likelihood

    def _term_cost(self, term: Term) -> float:
        is_suspect = term.test in ("on", "kept-on", "event", "event-is") and term.name in self.suspects
        return _TERM_COSTS[term.test] + (_SUSPECT_COST if is_suspect else self.cost_of_choosing)

    def _cluster(
        self, condition: Condition, left: Sequence[Change], changed: Cases, unchanged: Cases
    ) -> Cluster:
        meeting = self._meeting(condition)
        members = [change for change in left if self.bits[change.finding.case] & meeting]
        paths = {change.finding.path for change in members}
        size = statistics.median(change.size or math.inf for change in members)
        elsewhere = defaultdict(list)
        for finding, resolution in self.unchanged:
            if finding.path not in paths and resolution < size / 3:
                elsewhere[finding.path].append(finding)
        is_confined = any(self._clear(self._bits_of(own) & meeting) for own in elsewhere.values())
        return Cluster(condition, members, not is_confined, self._rivals(condition, changed, unchanged))

    def _rivals(self, best: Condition, changed: Cases, unchanged: Cases) -> tuple[Condition, ...]:
        """The conditions about other things that the same changed cases meet, likeliest first."""
        shown = changed & self._meeting(best)
        costs = self._costs(shown, unchanged)
        most = self._cost(best, shown, unchanged) + _RIVAL
        rivals: dict[frozenset[str], Condition] = {}
        for condition in sorted(costs, key=costs.__getitem__):
            says_the_same = _subjects(condition) >= _subjects(best) or any(
                t.test == "kind" for t in condition
            )
            if costs[condition] <= most and changed & self._meeting(condition) == shown and not says_the_same:
                rivals.setdefault(_subjects(condition), condition)
        return tuple(rivals.values())

    def _clear(self, unchanged: Cases) -> bool:
        """Whether these cases clear a path. In a single busy one, another option may hide the fault."""
        return bool(unchanged & self.plain) or unchanged.bit_count() > 1

    def _meeting(self, condition: Condition) -> Cases:
        meeting = -1
        for term in condition:
            meeting &= self.having[term]
        return meeting

    def _outside(self, condition: Condition, changes: Iterable[Change]) -> list[Change]:
        meeting = self._meeting(condition)
        return [change for change in changes if not self.bits[change.finding.case] & meeting]

    def _cases(self, changes: Iterable[Change]) -> Cases:
        return self._bits_of(change.finding for change in changes)

    def _bits_of(self, findings: Iterable[Finding]) -> Cases:
        return sum({self.bits[finding.case] for finding in findings})


def _settings(case: Case) -> int:
    return len(case.options) + len(case.events)


def _is_plain(case: Case) -> bool:
    return _settings(case) <= _PLAIN or case.events.keys() <= {"steps"}


def _subjects(condition: Condition) -> frozenset[str]:
    return frozenset(term.name for term in condition)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
