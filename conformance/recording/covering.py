"""Builds few rows in which every wanted pair of choices occurs: a covering array, found greedily."""

from collections import Counter
from collections.abc import Iterable, Sequence

Row = frozenset[int]
"""Choices, each by its index."""


class Covering:
    """Hands out rows, and learns from what becomes of them.

    `factors[i]` names the factor of choice i, and a row has at most one choice of each. `needs[i]` are the
    choices without which it does nothing, unless the row has another of their factor.
    """

    def __init__(self, factors: Sequence[str], needs: Sequence[Iterable[int]], conflicts: list[Row]) -> None:
        self.factors, self.needs = factors, [frozenset(each) for each in needs]
        self.conflicts = conflicts
        """The choices that cannot stand together. The caller may add to it."""
        self.wanted: Counter[Row] = Counter()
        """How many more rows each pair, or single choice, should occur in."""

    def completed(self, choices: Iterable[int]) -> Row:
        """These choices, with those that they need."""
        row = set(choices)
        taken = {self.factors[choice] for choice in row}
        for need in sorted(need for choice in row for need in self.needs[choice]):
            if self.factors[need] not in taken:
                row.add(need)
                taken.add(self.factors[need])
        return frozenset(row)

    def allows(self, row: Row) -> bool:
        """Whether a completed row can be played, as far as is known."""
        has_each_factor_once = len({self.factors[choice] for choice in row}) == len(row)
        return has_each_factor_once and not any(conflict <= row for conflict in self.conflicts)

    def next_row(self, candidates: Sequence[int], most: int) -> Row | None:
        """A row of at most `most` of `candidates`, besides what they need, that covers as much as it can."""
        for group in [group for group in self.wanted if not self.allows(self.completed(group))]:
            del self.wanted[group]
        allowed = set(candidates)
        groups = [group for group in self.wanted if group <= allowed]
        if not groups:
            return None
        demand = Counter(choice for group in groups for choice in group)
        chosen = set(max(groups, key=lambda group: sum(demand[choice] for choice in group)))
        left = [choice for choice in candidates if choice in demand]
        gains = {choice: self._gain(choice, chosen) for choice in left}
        while len(chosen) < most:
            taken = {self.factors[choice] for choice in chosen}
            left = [choice for choice in left if self.factors[choice] not in taken]
            if not left:
                break
            best = max(left, key=lambda choice: (gains[choice], demand[choice]))
            if not gains[best]:
                break
            left.remove(best)
            if self.allows(self.completed(chosen | {best})):
                chosen.add(best)
                for choice in left:
                    gains[choice] += frozenset((choice, best)) in self.wanted
        return self.completed(chosen)

    def _gain(self, choice: int, chosen: set[int]) -> int:
        groups = [frozenset((choice, other)) for other in (choice, *chosen)]
        return sum(group in self.wanted for group in groups)

    def cover(self, groups: Iterable[Row]) -> None:
        """Counts one more row for each of these."""
        for group in groups:
            if self.wanted[group] > 1:
                self.wanted[group] -= 1
            else:
                self.wanted.pop(group, None)
