"""The recordings of one target: plays each case once on a path, and notes it as a finding."""

from collections.abc import Iterator
from dataclasses import replace

from optconform.gate.difference import between
from optconform.reports.findings import Case, Question, Recording
from optconform.reports.model import Results
from optconform.running.notes import Notes

from . import tolerance
from .recorder import Played, Recorder


class Recordings:
    """What has been played so far. `baseline` holds the cases that a check must play again."""

    def __init__(self, recorder: Recorder, notes: Notes, baseline: Results | None = None) -> None:
        self.recorder, self.notes = recorder, notes
        self.played: dict[tuple[str, Case], Played] = {}
        self.kept: dict[tuple[str, Case], Case] = {}
        """Each case that is to be a finding, under the name by which it was last asked for."""
        self.controlled: dict[Case, Recording | None] = {}
        self.held: dict[tuple[str, Case], Recording | None] = {}
        if baseline:
            for finding in baseline.findings:
                is_held = finding.kind == "recording" and finding.status != "unsupported"
                if is_held and finding.target == notes.target:
                    self.held[finding.path, finding.case] = baseline.recordings.get(finding.recording)

    def held_cases(self, path: str) -> Iterator[Case]:
        """The baseline's cases for a path."""
        return (case for held_path, case in self.held if held_path == path)

    def record(self, case: Case, path: str) -> Played:
        """Plays a case, and keeps it if it gives a recording, is in the baseline, or ends the worker."""
        key = path, case
        if key not in self.played:
            self.played[key] = self._steadied(self.recorder.play(case, path), case, path)
        played = self.played[key]
        if played.recording or key in self.held or (played.failure and played.failure.fatal):
            self.kept[key] = case
        return played

    def keep(self, case: Case, path: str, played: Played) -> None:
        """Keeps a case even if the target refuses it, so that the results say why."""
        self.played[path, case] = played
        self.kept[path, case] = case

    def _steadied(self, played: Played, case: Case, path: str) -> Played:
        """A case that plays as in the baseline, or as on an earlier path, needs no control of its own."""
        if not played.recording:
            return played
        for known in (self.held.get((path, case)), self.controlled.get(case)):
            if known and not between(known, played.recording):
                return replace(
                    played, recording=tolerance.without(played.recording, tolerance.undecided(known))
                )
        played = self.recorder.controlled(played)
        self.controlled[case] = played.recording
        return played

    def note(self, essential: set[Case]) -> None:
        """Adds the findings. A target may refuse any case but those that are `essential`."""
        for (path, _), case in self.kept.items():
            played, question = self.played[path, case], Question("recording", case)
            if played.failure:
                is_error = case in essential and played.failure.stage == "step"
                self.notes.add_failure(played.scenario, question, played.failure, optional=not is_error)
            elif played.recording:
                key = played.recording.key
                self.notes.recordings[key] = played.recording
                self.notes.add(played.scenario, question, "recorded", recording=key)
