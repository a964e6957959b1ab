"""One target's choices, by index, and which of them it refuses together."""

import itertools
from collections.abc import Iterable, Iterator

from optconform.adapters.scenario import Path
from optconform.reports.findings import Case
from optconform.running.subject import Subject

from . import cases, fixed, tolerance
from .cases import Choice
from .covering import Covering, Row
from .recorder import Played
from .recordings import Recordings


class ChoiceTable:
    """Turns a row of choices into a case, plays it, and learns from each refusal."""

    def __init__(self, subject: Subject, recordings: Recordings) -> None:
        self.info, self.recordings = subject.info, recordings
        self.choices = cases.choices(recordings.recorder.stage)
        self.unstated = {k: v for k, v in fixed.required(self.info).items() if k != self.info.rate}
        self.needs = [cases.needs(self.choices, choice) for choice in self.choices]
        self.conflicts = {path.name: cases.clashes(self.choices) for path in subject.paths}
        """On each path, the choices that the target refuses together."""
        self.idle: set[int] = set()
        """The calls that change nothing, and the choices that leave no case anything to show."""

    def is_refused(self, path: Path) -> bool:
        """Whether the target refuses the path, whatever is chosen."""
        return frozenset() in self.conflicts[path.name]

    def having(self, *grades: str, names: Iterable[str] | None = None) -> list[int]:
        """The choices of these grades and, if `names` are given, of those factors."""
        wanted = None if names is None else set(names)
        return [
            index
            for index, choice in enumerate(self.choices)
            if choice.grade in grades and (wanted is None or choice.factor in wanted)
        ]

    def chosen(self, row: Iterable[int]) -> list[Choice]:
        return [self.choices[index] for index in sorted(row)]

    def case(self, row: Iterable[int]) -> Case:
        return cases.case_of(self.info, self.chosen(row))

    def row_of(self, case: Case) -> Row:
        """The choices that a case has, those of the required options that it leaves unstated among them."""
        whole = Case(options=self.unstated | case.options, events=case.events)
        return frozenset(index for index, choice in enumerate(self.choices) if choice.is_in(whole))

    def covering(self, path: Path) -> Covering:
        return Covering([choice.factor for choice in self.choices], self.needs, self.conflicts[path.name])

    def unseen(self, path: Path) -> set[int]:
        """The choices that the baseline has no case for. Only these get new cases, so a check is stable."""
        held = [case for case in self.recordings.held_cases(path.name) if not case.name]
        return set(range(len(self.choices))).difference(*map(self.row_of, held))

    def telling_cases(self, path: Path) -> Iterator[Case]:
        """The cases played so far in which a fault could show."""
        for (played_path, case), played in list(self.recordings.played.items()):
            if played_path == path.name and played.recording and tolerance.is_telling(played.recording):
                yield case

    def record(self, row: Row, path: Path) -> Played:
        """Records a row. If the target refuses it, learns which of its choices are to blame."""
        played = self.recordings.record(self.case(row), path.name)
        if played.failure and played.failure.fatal:
            self.conflicts[path.name].append(row)  # each attempt to narrow it would cost a new worker
        elif played.failure:
            self._find_conflict(row, played, path)
        return played

    def ask_if_accepted(self, row: Row, path: Path) -> None:
        """Only builds the optimizer, which is enough to learn of most refusals."""
        built = self.recordings.recorder.build(self.case(row), path.name)
        if built.failure:
            self._find_conflict(row, built, path)

    def _find_conflict(self, row: Row, refusal: Played, path: Path) -> None:
        """Drops each choice without which the row is still refused, along with those that need it."""
        recorder = self.recordings.recorder
        attempt = recorder.build if recorder.build(self.case(row), path.name).failure else recorder.play
        needed = {self.choices[need].factor for index in row for need in self.needs[index]}
        # A default sets nothing, but it may be to blame if it leaves off what another choice needs.
        row = frozenset(
            i for i in row if self.choices[i].grade != "default" or self.choices[i].factor in needed
        )
        # What others need is tried last, when they may have gone.
        for index in sorted(row, key=lambda index: (self.choices[index].factor in needed, -index)):
            if index in row:
                smaller = self._without(row, index)
                played = attempt(self.case(smaller), path.name)
                if played.failure and not played.failure.fatal:
                    row, refusal = smaller, played
        self.conflicts[path.name].append(row)
        self.recordings.keep(self.case(row), path.name, refusal)
        # Other values of the same options are likely refused too. Asking is quicker than narrowing again.
        for alike in self._with_other_values(row):
            if attempt(self.case(self.covering(path).completed(alike)), path.name).failure:
                self.conflicts[path.name].append(alike)

    def _with_other_values(self, pair: Row) -> Iterator[Row]:
        """For a pair of choices, the other pairs that set the same options and events."""

        def names(index: int) -> set[str]:
            choice = self.choices[index]
            return {choice.factor, *choice.options, *choice.events}

        if len(pair) == 2:
            alike = (
                [other for other in range(len(self.choices)) if names(other) == names(i)]
                for i in sorted(pair)
            )
            yield from (other for other in map(frozenset, itertools.product(*alike)) if other != pair)

    def _without(self, row: Row, index: int) -> Row:
        """The row less a choice, and less those that need its factor."""
        factor, left = self.choices[index].factor, row - {index}
        for other in sorted(left):
            if other in left and any(self.choices[need].factor == factor for need in self.needs[other]):
                left = self._without(left, other)
        return left
