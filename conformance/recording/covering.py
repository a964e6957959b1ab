"""Builds few rows in which every wanted pair of choices occurs: a covering array, found greedily."""

import functools
import operator
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

Row = frozenset[int]
"""Choices, each by its index."""
_FEW = 0.05
"""The share of pairs that may stay confounded."""
_TRIED = 40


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
        self.chance = random.Random(0)
        """Breaks ties, or the same choices would keep each other company in every row."""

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
        return has_each_factor_once and not any(map(row.issuperset, self.conflicts))

    def extended(self, row: Row, choices: Iterable[int]) -> Row:
        """The row, with each of these choices that fits beside it and those before."""
        taken = {self.factors[choice] for choice in row}
        for choice in choices:
            if self.factors[choice] not in taken and self.allows(larger := self.completed(row | {choice})):
                row, taken = larger, {self.factors[choice] for choice in larger}
        return row

    def next_row(self, candidates: Sequence[int]) -> Row | None:
        """A row of `candidates`, and of what they need, that covers as much as it can."""
        for group in [group for group in self.wanted if not self.allows(self.completed(group))]:
            del self.wanted[group]
        allowed = set(candidates)
        groups = [group for group in self.wanted if group <= allowed]
        if not groups:
            return None
        demand = Counter(choice for group in groups for choice in group)
        chosen = set(max(groups, key=lambda group: sum(demand[choice] for choice in group)))
        left = [choice for choice in candidates if choice in demand]
        luck = {choice: self.chance.random() for choice in left}
        gains = {choice: self._gain(choice, chosen) for choice in left}
        while left:
            taken = {self.factors[choice] for choice in chosen}
            left = [choice for choice in left if self.factors[choice] not in taken]
            if not left:
                break
            best = max(left, key=lambda choice: (gains[choice], luck[choice]))
            if not gains[best]:
                break
            left.remove(best)
            if self.allows(self.completed(chosen | {best})):
                chosen.add(best)
                for choice in left:
                    if frozenset((choice, best)) in self.wanted:
                        gains[choice] += 1
        return self.completed(chosen)

    def separating_row(
        self, groups: Sequence[Row], rows: Sequence[Row], candidates: Sequence[int], likely: Sequence[int]
    ) -> Row | None:
        """A row that tells apart many of the groups that have so far occurred in just the same rows.

        A fault of one such group could not be told from a fault of another. A group that has occurred in no
        row counts too. None if few are left. The row has most of the `likely` choices.
        """
        having: dict[int, int] = defaultdict(int)
        for place, row in enumerate(rows):
            for choice in row:
                having[choice] |= 1 << place
        alike = defaultdict(list)
        for group in groups:
            alike[functools.reduce(operator.and_, (having[choice] for choice in group))].append(group)
        absent = [group for group in alike.pop(0, []) if self.allows(self.completed(group))]
        confounded = [same for same in alike.values() if len(same) > 1]
        sizes = list(map(len, confounded))
        if len(absent) + sum(sizes) <= _FEW * len(groups):
            return None

        def separated(row: Row) -> int:
            inside = [sum(map(row.issuperset, same)) for same in confounded]
            parted = sum(min(count, size - count) for count, size in zip(inside, sizes, strict=True))
            return parted + sum(map(row.issuperset, absent))

        best = max((self._random_row(candidates, likely) for _ in range(_TRIED)), key=separated)
        return best if separated(best) else None

    def _random_row(self, candidates: Sequence[int], likely: Sequence[int]) -> Row:
        """A row with most of the `likely` choices, and about half of the other factors."""
        others = {self.factors[choice] for choice in candidates} - {self.factors[choice] for choice in likely}
        factors = {factor for factor in sorted(others) if self.chance.random() < 0.5}
        drawn = [choice for choice in candidates if self.factors[choice] in factors]
        drawn += [choice for choice in likely if self.chance.random() < 0.8]
        self.chance.shuffle(drawn)
        return self.extended(frozenset(), drawn)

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
