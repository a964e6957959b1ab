"""Decides which cases a target plays on which path, and says how much of it they cover.

The first path plays each choice alone, which shows whether it has an effect. Every path plays a few cases
with each option once. The paths that people train on play every pair of choices. The cases that then tell
the pairs apart are played eagerly, where they cost least.
"""

from collections.abc import Sequence

from optconform.adapters.scenario import REQUIRED, Path
from optconform.errors import BadInput
from optconform.gate.difference import between
from optconform.reports.findings import OBJECT, Case, Finding, Question, option_text
from optconform.reports.model import Coverage, Results
from optconform.running.notes import Notes
from optconform.running.subject import Subject

from . import cases, options, tolerance
from .choice_table import ChoiceTable
from .covering import Row
from .pairs import Pairs
from .recorder import Played, open_recorder
from .recordings import Recordings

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
    """Plays one target's cases, path by path, and learns which options have an effect."""

    def __init__(self, subject: Subject, recordings: Recordings) -> None:
        self.subject, self.info, self.recordings = subject, subject.info, recordings
        self.table = ChoiceTable(subject, recordings)
        self.choices, self.pairs = self.table.choices, Pairs(self.table, subject.paths[0].name)
        self.usual = frozenset(self.table.having("ordinary", names=options.USUALLY_ON))
        self.special_cases = list(cases.special(self.info, self.table.chosen(self.usual), subject.is_own))
        self.missed: dict[str, str] = {}
        self.effective: set[str] = set()
        """The options that were seen to change a step."""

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
                self.table.conflicts[path.name] += self.table.conflicts[first.name]
            if path.trains and not self.table.is_refused(path):
                for case in self.special_cases:
                    self.recordings.record(case, path.name)
            self._cover_once(path)
            if path.trains and self.info.kind != "recipe":
                shared = self.pairs.cover(path, shared)
                shared += self.pairs.separate(path, first if path.traced else path)

    def _replay(self, path: Path) -> None:
        for case in self.recordings.held_cases(path.name):
            try:
                self.recordings.record(case, path.name)
            except ValueError as error:
                raise BadInput(f"In the baseline, {error}. Upgrade optconform.") from None

    def _each_alone(self, path: Path) -> None:
        """Each choice on top of the usual options, beside the same case without it."""
        self.recordings.keep_refusal(
            self.table.case(()), path.name, self.recordings.record(self.table.case(()), path.name)
        )
        if not self.recordings.record(self.table.case(self.usual), path.name).recording:
            self.usual = frozenset()
        covering = self.table.covering(path)
        for index, choice in enumerate(self.choices):
            is_tried = bool(choice.options) or choice.factor == "call"
            if choice.grade == "default" or (path.slow and not is_tried):
                continue
            if path.slow and choice.grade == "edge" and choice.factor in self.effective:
                self.table.ask_if_accepted(
                    covering.completed({index}), path
                )  # its steps can wait for the pairs
                continue
            others = {other for other in self.usual if self.choices[other].factor != choice.factor}
            row = covering.completed({index, *others})
            played = self.table.record(row, path)
            if played.failure and not any(
                conflict <= covering.completed({index}) for conflict in covering.conflicts
            ):
                row = covering.completed({index})  # it was the usual options that it could not stand beside
                played = self.table.record(row, path)
            if is_tried:
                self._weigh(index, row, played, path)
            if choice.factor == "loop":
                self._try_loop(index, row, played, path)
            if self.info.kind == "schedule" and choice.options and choice.grade == "ordinary":
                self._with_namesakes(index, row, path)

    def _try_loop(self, index: int, row: Row, played: Played, path: Path) -> None:
        """A way of handing over gradients. A target that ignores it, as some do a closure, never moves."""
        if played.recording and not tolerance.is_telling(played.recording):
            self.table.idle.add(index)
        # Weight decay copies the gradient, and so hides state that is the gradient itself.
        self.table.record(row - set(self.table.having("ordinary", names=["weight_decay"])), path)

    def _with_namesakes(self, index: int, row: Row, path: Path) -> None:
        """Tries an option that did nothing beside each that starts with the same word, such as `warmup`."""
        factor = self.choices[index].factor
        for other in self.table.having("ordinary"):
            name = self.choices[other].factor
            is_namesake = name != factor and name.split("_")[0] == factor.split("_")[0]
            if is_namesake and factor not in self.effective:
                together = self.table.covering(path).completed(row | {other})
                self._weigh(index, together, self.table.record(together, path), path)

    def _weigh(self, index: int, row: Row, played: Played, path: Path) -> None:
        """Finds out whether a choice made a difference."""
        choice = self.choices[index]
        if not played.recording:
            self.missed.setdefault(choice.factor, f"it refuses the value. {played.failure}")
            return
        without = row - {index}
        if self.table.case(without) == self.table.case(row):  # it is required, so that is what it always has
            without |= set(self.table.having("edge", "alone", names=[choice.factor])[:1])
        reference = self.recordings.record(self.table.case(without), path.name).recording
        is_only_value = self.table.case(without) == self.table.case(row)
        if is_only_value or not reference or between(reference, played.recording):
            self.effective.add(choice.factor)
        elif choice.factor == "call":
            self.table.idle.add(index)
        else:
            self.missed[choice.factor] = _NO_EFFECT
        if reference and tolerance.is_telling(reference) and not tolerance.is_telling(played.recording):
            self.table.idle.add(index)

    def _cover_once(self, path: Path) -> None:
        """Each option once and, on the paths that people train on, each event once.

        The events go apart from the options, so that two releases have these cases in common.
        """
        own_options = [index for index in self.table.having("ordinary") if self.choices[index].options]
        with_options = self._each_once(own_options, frozenset(), path)
        if self.info.kind == "recipe" or not own_options:
            self.table.record(frozenset(), path)
        if not path.trains:
            return
        events = [i for i, choice in enumerate(self.choices) if choice.events and i not in self.table.idle]
        apart = [index for index in events if self.choices[index].grade in ("coarse", "alone")]
        together = [index for index in events if index not in apart]
        slow = [index for index in events if path.traced and self.choices[index].slow_to_trace]
        most_options = max(with_options, key=len, default=self.usual)
        self._each_once([index for index in together if index not in slow], self.usual, path)
        self._each_once([index for index in together if index in slow], most_options, path)
        for index in apart:
            self._each_once([index], most_options if index in slow else self.usual, path)

    def _each_once(self, candidates: Sequence[int], beside: Row, path: Path) -> list[Row]:
        """Plays few rows that hold each of `candidates`, with `beside` where it fits, and returns them."""
        covering, unseen, rows = self.table.covering(path), self.table.unseen(path), []
        covering.wanted.update(frozenset({index}) for index in candidates if index in unseen)
        while row := covering.next_row(candidates):
            row = (
                covering.completed(row | beside) if covering.allows(covering.completed(row | beside)) else row
            )
            if self.table.record(row, path).recording:
                covering.cover(frozenset({index}) for index in row)
                rows.append(row)
        return rows

    def coverage(self) -> Coverage:
        """What the recordings exercise, and what they do not."""
        missed = {name: why for name, why in self.missed.items() if name not in (*self.effective, "call")}
        for name in options.settable(self.info):
            if not options.values(self.info, name):
                missed[name] = "there is no value to try for it."
        path = next((path for path in self.subject.paths if path.trains), self.subject.paths[0])
        pairs = {pair for case in self.table.telling_cases(path) for pair in self.pairs.shown_by(case)}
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
