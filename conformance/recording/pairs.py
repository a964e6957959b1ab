"""Plays every pair of choices on a path, and then enough cases to tell the pairs apart."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from optconform.adapters.scenario import Path
from optconform.reports.findings import Case

from . import options, tolerance
from .cases import Choice
from .choice_table import ChoiceTable
from .covering import Covering, Row

_MOST_BLANKS = 12
"""After this many cases in which no fault could show, a path's other pairs count as not covered."""
_MOST_SEPARATING = 24
"""The rows that tell pairs apart, on a path where they cost little."""


def _is_worth_pairing(one: Choice, other: Choice) -> bool:
    grades = {one.grade, other.grade}
    if one.factor == other.factor or "alone" in grades or grades == {"coarse"}:
        return False
    # A default is paired only with what most training has.
    return "default" not in grades or "ordinary" in grades


class Pairs:
    """The pairs of one target. Edge values are narrowed down on `first`, the name of its first path."""

    def __init__(self, table: ChoiceTable, first: str) -> None:
        self.table, self.first = table, first
        self.choices, self.recordings = table.choices, table.recordings
        on_by_default = [
            name for name, default in table.info.options.items() if type(default) is float and default
        ]
        self.revealing = table.having("ordinary", names=[*options.USUALLY_ON, *on_by_default])
        """The values under which faults show best: momentum and weight decay on, and a short memory."""

    def cover(self, path: Path, shared: Sequence[Row]) -> list[Row]:
        """Plays the rows of an earlier path, and then more until every pair occurs. Returns all its rows."""
        covering, unseen = self.table.covering(path), self.table.unseen(path)
        usable = self._usable(path)
        for pair in self._pairs(usable):
            if pair & unseen:
                covering.wanted[pair] = 1
        for case in self.table.telling_cases(path):
            covering.cover(self.shown_by(case))

        rows, blanks = [], 0
        proposals = itertools.chain(shared, iter(lambda: self._next_row(covering, usable), None))
        for row in proposals:
            if blanks >= _MOST_BLANKS:
                break
            if not covering.allows(row):
                continue
            played = self.table.record(row, path)
            if played.recording and tolerance.is_telling(played.recording):
                rows.append(row)
                shown = set(self.shown_by(self.table.case(row)))
                # A pair that even a row made for it does not show is given up, or it would be tried for ever.
                covering.cover(shown if shown & covering.wanted.keys() else self._pairs(row))
            elif played.recording:
                blanks += 1
                edges = self._blinding_edges(row)
                if len(edges) > 1:
                    covering.conflicts.append(edges)
                else:
                    covering.cover(self._pairs(row))
        return rows

    def contrast(self, path: Path) -> list[Row]:
        """Plays rows without events, in which each two options are on together, and each by itself."""
        if self._has_baseline(path):
            return []
        own = [i for i in self._usable(path) if not self.choices[i].events]
        candidates = [index for index in own if self.choices[index].grade in ("ordinary", "default")]
        covering = self.table.covering(path)
        covering.wanted.update(self._pairs(candidates))
        for case in self.table.telling_cases(path):
            if case.events.keys() <= {"steps"}:
                covering.cover(self._pairs(self.table.row_of(case)))
        rows = []
        while row := covering.next_row(candidates):
            if self.table.record(row, path).recording:
                rows.append(row)
            if covering.allows(row):  # a refusal has taught it what to keep apart
                covering.cover(self._pairs(row))
        return rows

    def _has_baseline(self, path: Path) -> bool:
        """Whether a check has cases to play again. New ones could not be compared with anything."""
        return any(not case.name for case in self.recordings.held_cases(path.name))

    def separate(self, covered: Path, path: Path) -> list[Row]:
        """Plays rows on `path`, until a fault that needs two choices can be pinned on those two.

        `covered` has had its pairs. Those that are too slow to trace there go into these rows too.
        """
        if self._has_baseline(path):
            return []
        candidates = [index for index in self._usable(path) if self._is_everyday(index)]
        groups = [frozenset({index}) for index in candidates] + list(self._pairs(candidates))
        played = [*self.table.telling_cases(covered), *self.table.telling_cases(path)]
        rows = [self.table.row_of(case) for case in dict.fromkeys(played)]
        sharp = [row for row in rows if self._is_sharp(row)]
        covering = self.table.covering(path)
        if path != covered:
            covering.conflicts += self.table.conflicts[covered.name]
        own_options = [index for index in candidates if self.choices[index].options]
        most = (len(own_options) + 1) // 2 if path.slow or path.traced else _MOST_SEPARATING
        added: list[Row] = []
        for _ in range(most if own_options else 0):
            row = covering.separating_row(groups, sharp + added, candidates, self.revealing)
            if not row:
                break
            recording = self.table.record(row, path).recording
            if recording and tolerance.is_telling(recording):
                added.append(row)
        return added

    def _is_sharp(self, row: Row) -> bool:
        """Whether a row has no coarse choice, and no option at 0."""
        chosen = self.table.chosen(row)
        return all(choice.grade != "coarse" and all(choice.options.values()) for choice in chosen)

    def _is_everyday(self, index: int) -> bool:
        choice = self.choices[index]
        return choice.grade == "ordinary" or (choice.grade == "edge" and bool(choice.events))

    def count(self, path: Path, without_effect: Collection[str]) -> tuple[int, int]:
        """How many pairs a path's cases show, and how many more the target would take there."""
        shown = {pair for case in self.table.telling_cases(path) for pair in self.shown_by(case)}
        counted = [
            index
            for index, choice in enumerate(self.choices)
            if choice.factor not in without_effect
            and choice.grade != "default"
            and index not in self.table.idle
        ]
        covering = self.table.covering(path)
        pairs = set(self._pairs(counted))
        left = [pair for pair in pairs - shown if covering.allows(covering.completed(pair))]
        return len(pairs & shown), len(left)

    def shown_by(self, case: Case) -> Iterator[Row]:
        """The pairs in which a fault would show in this case."""
        row = self.table.row_of(case)
        coarse = {index for index in row if self.choices[index].grade == "coarse"}
        switched_off = {name for name, value in case.options.items() if not value}
        for pair in self._pairs(row):
            factors = {self.choices[index].factor for index in pair}
            needed = {self.choices[need].factor for index in pair for need in self.table.needs[index]}
            is_hidden = coarse - pair or (needed - factors) & switched_off
            if not is_hidden:
                yield pair

    def _pairs(self, row: Iterable[int]) -> Iterator[Row]:
        """The pairs among these choices that are worth covering."""
        for one, other in itertools.combinations(sorted(row), 2):
            if _is_worth_pairing(self.choices[one], self.choices[other]):
                yield frozenset((one, other))

    def _blinding_edges(self, row: Row) -> Row:
        """The edge values that together leave a row nothing to show, as ε = 0 does beside a zero gradient."""
        recorder, path = self.recordings.recorder, self.first
        edges = frozenset(index for index in row if self.choices[index].grade == "edge")
        others = {index for index in row - edges if self.choices[index].options}

        def is_blank(some: Row) -> bool:
            stored = recorder.controlled(recorder.play(self.table.case(others | some), path)).recording
            return stored is not None and not tolerance.is_telling(stored)

        if len(edges) < 2 or not is_blank(edges):
            return frozenset()
        for index in sorted(edges):
            if is_blank(edges - {index}):
                edges -= {index}
        return edges

    def _usable(self, path: Path) -> list[int]:
        """The choices that go into a path's pairs."""
        return [
            index
            for index, choice in enumerate(self.choices)
            if index not in self.table.idle and not (path.traced and choice.slow_to_trace)
        ]

    def _next_row(self, covering: Covering, usable: Sequence[int]) -> Row | None:
        """Rows in which faults show best come first, then those with defaults and zeros, which can hide one.

        Last, each coarse choice gets rows of its own.
        """
        coarse = [index for index in usable if self.choices[index].grade == "coarse"]
        sharp = [index for index in usable if index not in coarse]
        if row := covering.next_row([index for index in sharp if not self._hides(index)]):
            return covering.extended(row, self.revealing)
        for candidates in [sharp, *([index, *sharp] for index in coarse)]:
            if row := covering.next_row(candidates):
                return row
        return None

    def _hides(self, index: int) -> bool:
        """Whether a choice takes the place of a revealing value with 0 or the default."""
        choice = self.choices[index]
        is_revealing_factor = any(choice.factor == self.choices[other].factor for other in self.revealing)
        return is_revealing_factor and not any(choice.options.values())
