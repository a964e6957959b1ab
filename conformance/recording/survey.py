"""Decides which cases a target plays on which path, and says how much of it they cover.

The first path plays each choice alone, which shows whether it has an effect. Every path plays a few cases
with each option once. The paths that people train on play every pair of choices. The cases that then tell
the pairs apart are played eagerly, where they cost least.
"""

from collections.abc import Sequence

from optconform.adapters.scenario import REQUIRED, Path
from optconform.errors import BadInput
from optconform.reports.findings import OBJECT, Case, Finding, Question, option_text
from optconform.reports.model import Coverage, Results
from optconform.running.notes import Notes
from optconform.running.subject import Subject

from . import cases, options
from .choice_table import ChoiceTable
from .covering import Row
from .effects import OptionEffects
from .pairs import Pairs
from .recorder import Played, open_recorder
from .recordings import Recordings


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
        recordings.note(survey.essential_cases())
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
    """Plays one target's cases, path by path."""

    def __init__(self, subject: Subject, recordings: Recordings) -> None:
        self.subject, self.info, self.recordings = subject, subject.info, recordings
        self.first = subject.paths[0]
        self.table = ChoiceTable(subject, recordings)
        self.choices = self.table.choices
        self.effects = OptionEffects(self.table, self.first)
        self.pairs = Pairs(self.table, self.first.name)
        usual = self.table.chosen(self.effects.usual)
        self.special_cases = list(cases.special(self.info, usual, subject.is_own))

    def essential_cases(self) -> set[Case]:
        """The cases in which a step that raises is an error, and not a refusal."""
        if self.info.kind == "schedule":
            return set()
        return {cases.case_of(self.info), *self.special_cases[:1]}

    def run(self) -> None:
        """Plays every case."""
        shared: list[Row] = []  # later paths play these rows too, so that the paths can be compared
        for path in self.subject.paths:
            self._replay(path)
            if not path.traced:
                self.recordings.record(cases.defaults(self.info), path.name)
            if path == self.first:
                self.effects.measure()
            else:
                self.table.conflicts[path.name] += self.table.conflicts[self.first.name]
            if path.trains and not self.table.is_refused(path):
                for case in self.special_cases:
                    self.recordings.record(case, path.name)
            option_rows = self._each_option_once(path)
            if path.trains:
                self._each_event_once(option_rows, path)
            if path.trains and self.info.kind != "recipe":
                shared = self.pairs.cover(path, shared)
                quickest = self.first if path.traced else path
                shared += self.pairs.contrast(quickest)
                shared += self.pairs.separate(path, quickest)

    def _replay(self, path: Path) -> None:
        for case in self.recordings.held_cases(path.name):
            try:
                self.recordings.record(case, path.name)
            except ValueError as error:
                raise BadInput(f"In the baseline, {error}. Upgrade optconform.") from None

    def _each_option_once(self, path: Path) -> list[Row]:
        """Plays each option at its ordinary value, and returns the rows."""
        own_options = [index for index in self.table.having("ordinary") if self.choices[index].options]
        rows = self._each_once(own_options, frozenset(), path)
        if self.info.kind == "recipe" or not own_options:
            self.table.record(frozenset(), path)
        return rows

    def _each_event_once(self, option_rows: Sequence[Row], path: Path) -> None:
        """Plays each event by itself, so that a fault in one is plain, and two releases have cases in common.

        One that is too slow to trace for the pairs, or is coarse, also meets the `option_rows` here.
        """
        unseen, usual = self.table.unseen(path), self.effects.usual
        events = [
            i for i, choice in enumerate(self.choices) if choice.events and i in unseen - self.table.idle
        ]
        if self.info.kind == "recipe":  # a script's gate must be quick, and its recipe says what changed
            self._each_once(events, usual, path)
            return
        for index in events:
            self._each_once([index], usual, path)
        slow = [index for index in events if path.traced and self.choices[index].slow_to_trace]
        apart = [index for index in slow if self.choices[index].grade == "alone"]
        for row in option_rows:
            self._each_once([index for index in slow if index not in apart], row, path)
        for index in apart + [index for index in events if self.choices[index].grade == "coarse"]:
            self._each_once([index], max(option_rows, key=len, default=usual), path)

    def _each_once(self, candidates: Sequence[int], beside: Row, path: Path) -> list[Row]:
        """Plays few rows that hold each of `candidates`, with `beside` where it fits, and returns them."""
        covering, unseen, rows = self.table.covering(path), self.table.unseen(path), []
        covering.wanted.update(frozenset({index}) for index in candidates if index in unseen)
        while row := covering.next_row(candidates):
            if covering.allows(larger := covering.completed(row | beside)):
                row = larger
            if self.table.record(row, path).recording:
                covering.cover(frozenset({index}) for index in row)
                rows.append(row)
        return rows

    def coverage(self) -> Coverage:
        """What the recordings exercise, and what they do not."""
        missed = self.effects.missed()
        training = next((path for path in self.subject.paths if path.trains), self.first)
        covered, left = self.pairs.count(training, missed.keys())
        offered = {path.on_request for path in self.info.paths}
        return Coverage(
            options=len(self.effects.exercised()),
            pairs=covered,
            pairs_left=0 if self.info.kind == "recipe" else left,
            missed=missed,
            ignored=self.effects.ignored(),
            on_request=sorted(offered - {path.on_request for path in self.subject.paths}),
        )
