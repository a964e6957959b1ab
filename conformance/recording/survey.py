"""Decides which cases a target plays on which path, and says how much of it they cover.

The first path plays each choice alone, which shows whether it has an effect. Every path plays a few cases
with each option once. The paths that people train on play every pair of choices.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from optconform.adapters.scenario import REQUIRED, Path
from optconform.errors import BadInput
from optconform.gate.difference import between
from optconform.reports.model import OBJECT, Case, Coverage, Finding, Question, Results, option_text
from optconform.running.notes import Notes
from optconform.running.subject import Subject

from . import cases, options, tolerance
from .cases import Choice
from .covering import Covering, Row
from .recorder import Played, open_recorder
from .recordings import Recordings

_MOST_BLANKS = 12
"""After this many cases in which no fault could show, a path's other pairs count as not covered."""
_NO_EFFECT = "it had no effect in the cases tried."


def record(subject: Subject, notes: Notes, own_rate: bool = False, baseline: Results | None = None) -> None:
    """Notes the subject's defaults and recordings. `own_rate` leaves a recipe's learning rate alone."""
    _note_defaults(subject, notes)
    recorder = open_recorder(subject, own_rate)
    if isinstance(recorder, Played):
        assert recorder.failure
        # A built-in that no table can drive may only want other inputs, so that is no error of its own.
        optional = not subject.is_own and not notes.family
        question = Question("recording", cases.defaults(subject.info))
        notes.add_failure(recorder.scenario, question, recorder.failure, optional)
        notes.skipped.append(f"{subject.name}: could not be exercised. {recorder.failure}")
        return
    recordings = Recordings(recorder, notes, baseline)
    survey = Survey(subject, recordings)
    try:
        survey.run()
    finally:
        recordings.note(
            essential={cases.case_of(subject.info), *survey.special_cases[:1]}
            if subject.info.kind != "schedule"
            else set()
        )
    notes.coverage = survey.coverage()
    for name, reason in notes.coverage.missed.items():
        notes.skipped.append(f"{subject.name}: `{name}` was not exercised: {reason}")


def _note_defaults(subject: Subject, notes: Notes) -> None:
    for name, default in subject.info.options.items():
        if options.NOT_MATHS.fullmatch(name) or default in (REQUIRED, OBJECT):
            continue
        if not default:
            text = "off"  # None, 0 and False all mean that, and releases swap them freely
        elif type(default) in (int, float):
            text = f"{default:.12g}"
        else:
            text = option_text("", default).removeprefix("=")
        path = subject.paths[0].name
        notes.findings.append(Finding(subject.name, path, "", "default", "recorded", text, case=Case(name)))


class Survey:
    """One target's choices, and what has been learnt of them."""

    def __init__(self, subject: Subject, recordings: Recordings) -> None:
        self.subject, self.info, self.recordings = subject, subject.info, recordings
        self.choices = cases.choices(recordings.recorder.stage)
        self.needs = [cases.needs(self.choices, choice) for choice in self.choices]
        self.conflicts = {path.name: cases.clashes(self.choices) for path in subject.paths}
        """On each path, the choices that the target refuses together."""
        self.usual = frozenset(self._having("ordinary", names=options.USUALLY_ON))
        self.special_cases = list(cases.special(self.info, self._chosen(self.usual), subject.is_own))
        self.missed: dict[str, str] = {}
        self.effective: set[str] = set()
        """The options that were seen to change a step."""
        self.idle: set[int] = set()
        """The calls that change nothing, and the choices that leave no case anything to show."""

    def run(self) -> None:
        """Plays every case."""
        first, shared = self.subject.paths[0], list[Row]()
        for path in self.subject.paths:
            self._replay(path)
            if not path.traced:
                self.recordings.record(cases.defaults(self.info), path.name)
            if path == first:
                self._each_alone(path)
            else:
                self.conflicts[path.name] += self.conflicts[first.name]
            if path.trains and not self._is_refused(path):
                for case in self.special_cases:
                    self.recordings.record(case, path.name)
            self._cover_once(path)
            if path.trains and self.info.kind != "recipe":
                shared = self._cover_pairs(path, shared)
                shared += self._separate(path)

    def _is_refused(self, path: Path) -> bool:
        return frozenset() in self.conflicts[path.name]

    def _having(self, *grades: str, names: Iterable[str] | None = None) -> list[int]:
        wanted = None if names is None else set(names)
        return [
            index
            for index, choice in enumerate(self.choices)
            if choice.grade in grades and (wanted is None or choice.factor in wanted)
        ]

    def _chosen(self, row: Iterable[int]) -> list[Choice]:
        return [self.choices[index] for index in sorted(row)]

    def _case(self, row: Iterable[int]) -> Case:
        return cases.case_of(self.info, self._chosen(row))

    def _covering(self, path: Path) -> Covering:
        return Covering([choice.factor for choice in self.choices], self.needs, self.conflicts[path.name])

    def _replay(self, path: Path) -> None:
        for case in self.recordings.held_cases(path.name):
            try:
                self.recordings.record(case, path.name)
            except ValueError as error:
                raise BadInput(f"In the baseline, {error}. Upgrade optconform.") from None

    def _each_alone(self, path: Path) -> None:
        """Each choice on top of the usual options, beside the same case without it."""
        self.recordings.keep_refusal(
            self._case(()), path.name, self.recordings.record(self._case(()), path.name)
        )
        if not self.recordings.record(self._case(self.usual), path.name).recording:
            self.usual = frozenset()
        covering = self._covering(path)
        for index, choice in enumerate(self.choices):
            is_tried = bool(choice.options) or choice.factor == "call"
            if choice.grade == "default" or (path.slow and not is_tried):
                continue
            if path.slow and choice.grade == "edge" and choice.factor in self.effective:
                self._ask_if_accepted(covering.completed({index}), path)  # its steps can wait for the pairs
                continue
            others = {other for other in self.usual if self.choices[other].factor != choice.factor}
            row = covering.completed({index, *others})
            played = self._record(row, path)
            if played.failure and not any(
                conflict <= covering.completed({index}) for conflict in covering.conflicts
            ):
                row = covering.completed({index})  # it was the usual options that it could not stand beside
                played = self._record(row, path)
            if is_tried:
                self._weigh(index, row, played, path)
            if self.info.kind == "schedule" and choice.options and choice.grade == "ordinary":
                self._with_namesakes(index, row, path)

    def _with_namesakes(self, index: int, row: Row, path: Path) -> None:
        """Tries an option that did nothing beside each that starts with the same word, such as `warmup`."""
        factor = self.choices[index].factor
        for other in self._having("ordinary"):
            name = self.choices[other].factor
            is_namesake = name != factor and name.split("_")[0] == factor.split("_")[0]
            if is_namesake and factor not in self.effective:
                together = self._covering(path).completed(row | {other})
                self._weigh(index, together, self._record(together, path), path)

    def _ask_if_accepted(self, row: Row, path: Path) -> None:
        built = self.recordings.recorder.build(self._case(row), path.name)
        if built.failure:
            self._find_conflict(row, built, path)

    def _weigh(self, index: int, row: Row, played: Played, path: Path) -> None:
        """Finds out whether a choice made a difference."""
        choice = self.choices[index]
        if not played.recording:
            self.missed.setdefault(choice.factor, f"it refuses the value. {played.failure}")
            return
        without = row - {index}
        if self._case(without) == self._case(row):  # it is required, so that is what it always has
            without |= set(self._having("edge", "alone", names=[choice.factor])[:1])
        reference = self.recordings.record(self._case(without), path.name).recording
        is_only_value = self._case(without) == self._case(row)
        if is_only_value or not reference or between(reference, played.recording):
            self.effective.add(choice.factor)
        elif choice.factor == "call":
            self.idle.add(index)
        else:
            self.missed[choice.factor] = _NO_EFFECT
        if reference and tolerance.is_telling(reference) and not tolerance.is_telling(played.recording):
            self.idle.add(index)

    def _record(self, row: Row, path: Path) -> Played:
        """Records a row. If the target refuses it, learns which of its choices are to blame."""
        played = self.recordings.record(self._case(row), path.name)
        if played.failure and played.failure.fatal:
            self.conflicts[path.name].append(row)  # each attempt to narrow it would cost a new worker
        elif played.failure:
            self._find_conflict(row, played, path)
        return played

    def _find_conflict(self, row: Row, refusal: Played, path: Path) -> None:
        """Drops each choice without which the row is still refused, along with those that need it."""
        recorder = self.recordings.recorder
        attempt = recorder.build if recorder.build(self._case(row), path.name).failure else recorder.play
        row = frozenset(index for index in row if self.choices[index].grade != "default")
        # What others need is tried last, when they may have gone.
        needed = {self.choices[need].factor for index in row for need in self.needs[index]}
        for index in sorted(row, key=lambda index: (self.choices[index].factor in needed, -index)):
            if index in row:
                smaller = self._without(row, index)
                played = attempt(self._case(smaller), path.name)
                if played.failure and not played.failure.fatal:
                    row, refusal = smaller, played
        self.conflicts[path.name].append(row)
        self.recordings.keep_refusal(self._case(row), path.name, refusal)
        # Other values of the same options are likely refused too. Asking is quicker than narrowing again.
        for alike in self._with_other_values(row):
            if attempt(self._case(alike), path.name).failure:
                self.conflicts[path.name].append(alike)

    def _with_other_values(self, pair: Row) -> Iterator[Row]:
        """For a pair of choices, the other pairs that set the same options and events."""

        def names(index: int) -> set[str]:
            return {*self.choices[index].options, *self.choices[index].events}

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

    def _unseen(self, path: Path) -> set[int]:
        """The choices that the baseline has no case for. Only these get new cases, so a check is stable."""
        held = [case for case in self.recordings.held_cases(path.name) if not case.name]
        seen = {i for i, choice in enumerate(self.choices) if any(map(choice.is_in, held))}
        return set(range(len(self.choices))) - seen

    def _cover_once(self, path: Path) -> None:
        """Each option once and, on the paths that people train on, each event once.

        The events go apart from the options, so that two releases have these cases in common.
        """
        own_options = [index for index in self._having("ordinary") if self.choices[index].options]
        with_options = self._each_once(own_options, frozenset(), path)
        if self.info.kind == "recipe" or not own_options:
            self._record(frozenset(), path)
        if not path.trains:
            return
        events = [i for i, choice in enumerate(self.choices) if choice.events and i not in self.idle]
        slow = [index for index in events if path.traced and self.choices[index].slow_to_trace]
        apart = [index for index in events if self.choices[index].grade in ("coarse", "alone")]
        self._each_once([index for index in events if index not in (*slow, *apart)], self.usual, path)
        self._each_once(slow, max(with_options, key=len, default=self.usual), path)
        for index in apart:
            self._each_once([index], self.usual, path)

    def _each_once(self, candidates: Sequence[int], beside: Row, path: Path) -> list[Row]:
        """Plays few rows that hold each of `candidates`, with `beside` where it fits, and returns them."""
        covering, unseen, rows = self._covering(path), self._unseen(path), []
        covering.wanted.update(frozenset({index}) for index in candidates if index in unseen)
        while row := covering.next_row(candidates):
            row = (
                covering.completed(row | beside) if covering.allows(covering.completed(row | beside)) else row
            )
            if self._record(row, path).recording:
                covering.cover(frozenset({index}) for index in row)
                rows.append(row)
        return rows

    def _pairs(self, row: Iterable[int]) -> Iterator[Row]:
        """The pairs among these choices that are worth covering."""
        for pair in itertools.combinations(sorted(row), 2):
            one, other = (self.choices[index] for index in pair)
            grades = {one.grade, other.grade}
            is_default_of_no_interest = "default" in grades and "ordinary" not in grades
            is_too_coarse = one.grade == other.grade == "coarse"
            is_left_out = "alone" in grades or is_default_of_no_interest or is_too_coarse
            if one.factor != other.factor and not is_left_out:
                yield frozenset(pair)

    def _shown_by(self, case: Case) -> Iterator[Row]:
        """The pairs in which a fault would show in this case."""
        row = self._row_of(case)
        coarse = {index for index in row if self.choices[index].grade == "coarse"}
        switched_off = {name for name, value in case.options.items() if not value}
        for pair in self._pairs(row):
            factors = {self.choices[index].factor for index in pair}
            needed = {self.choices[need].factor for index in pair for need in self.needs[index]}
            is_hidden = coarse - pair or (needed - factors) & switched_off
            if not is_hidden:
                yield pair

    def _cover_pairs(self, path: Path, shared: Sequence[Row]) -> list[Row]:
        """Plays the rows of an earlier path, and then more until every pair occurs. Returns all its rows."""
        covering, unseen = self._covering(path), self._unseen(path)
        usable = self._usable(path)
        for pair in self._pairs(usable):
            if pair & unseen:
                covering.wanted[pair] = 1
        for case in self._telling_cases(path):
            covering.cover(self._shown_by(case))

        rows, blanks = [], 0
        proposals = itertools.chain(shared, iter(lambda: self._next_row(covering, usable), None))
        for row in proposals:
            if blanks >= _MOST_BLANKS:
                break
            if not covering.allows(row):
                continue
            played = self._record(row, path)
            if played.recording and tolerance.is_telling(played.recording):
                rows.append(row)
                shown = set(self._shown_by(self._case(row)))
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

    def _blinding_edges(self, row: Row) -> Row:
        """The edge values that together leave a row nothing to show, as ε = 0 does beside a zero gradient."""
        recorder, path = self.recordings.recorder, self.subject.paths[0].name
        edges = frozenset(index for index in row if self.choices[index].grade == "edge")
        others = {index for index in row - edges if self.choices[index].options}

        def is_blank(some: Row) -> bool:
            stored = recorder.controlled(recorder.play(self._case(others | some), path)).recording
            return stored is not None and not tolerance.is_telling(stored)

        if len(edges) < 2 or not is_blank(edges):
            return frozenset()
        for index in sorted(edges):
            if is_blank(edges - {index}):
                edges -= {index}
        return edges

    def _separate(self, path: Path) -> list[Row]:
        """Plays more rows, until a fault that needs an option and one thing more can be pinned on the two."""
        if any(not case.name for case in self.recordings.held_cases(path.name)):
            return []
        everyday = [
            index for index in self._usable(path) if self.choices[index].grade in ("ordinary", "edge")
        ]
        candidates = [i for i in everyday if self.choices[i].events or self.choices[i].grade == "ordinary"]
        groups = [frozenset({index}) for index in candidates] + list(self._pairs(candidates))
        if not any(self.choices[index].options for index in candidates):
            return []
        covering = self._covering(path)
        added: list[Row] = []
        sharp = [self._row_of(case) for case in self._telling_cases(path)]
        sharp = [row for row in sharp if all(self.choices[index].grade != "coarse" for index in row)]
        most = sum(bool(self.choices[i].options) for i in candidates) * (1 if path.traced else 3)
        for _ in range(most):
            row = covering.separating_row(groups, sharp + added, candidates)
            if not row:
                break
            played = self._record(row, path)
            if played.recording and tolerance.is_telling(played.recording):
                added.append(row)
        return added

    def _usable(self, path: Path) -> list[int]:
        """The choices that go into a path's pairs."""
        return [
            index
            for index, choice in enumerate(self.choices)
            if index not in self.idle and not (path.traced and choice.slow_to_trace)
        ]

    def _row_of(self, case: Case) -> Row:
        return frozenset(index for index, choice in enumerate(self.choices) if choice.is_in(case))

    def _next_row(self, covering: Covering, usable: Sequence[int]) -> Row | None:
        """Rows without a coarse choice come first. Then each coarse choice gets rows of its own."""
        coarse = [index for index in usable if self.choices[index].grade == "coarse"]
        sharp = [index for index in usable if index not in coarse]
        for candidates in [sharp, *([index, *sharp] for index in coarse)]:
            if row := covering.next_row(candidates):
                return row
        return None

    def _telling_cases(self, path: Path) -> Iterator[Case]:
        for (played_path, case), played in list(self.recordings.played.items()):
            if played_path == path.name and played.recording and tolerance.is_telling(played.recording):
                yield case

    def coverage(self) -> Coverage:
        """What the recordings exercise, and what they do not."""
        missed = {name: why for name, why in self.missed.items() if name not in (*self.effective, "call")}
        for name in options.settable(self.info):
            if not options.values(self.info, name):
                missed[name] = "there is no value to try for it."
        path = next((path for path in self.subject.paths if path.trains), self.subject.paths[0])
        pairs = {pair for case in self._telling_cases(path) for pair in self._shown_by(case)}
        counted = [
            pair
            for pair in pairs
            if not any(self.choices[i].factor in missed or self.choices[i].grade == "default" for i in pair)
        ]
        return Coverage(
            options=len(self.effective - {"call"}),
            pairs=len(counted),
            missed=dict(sorted(missed.items())),
            ignored=sorted(name for name, why in missed.items() if why is _NO_EFFECT),
            on_request=sorted(
                {p.on_request for p in self.info.paths} - {p.on_request for p in self.subject.paths}
            ),
        )
