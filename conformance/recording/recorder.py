"""Plays a case on a target, and makes its recording."""

from dataclasses import dataclass, replace

from optconform.adapters.scenario import Scenario, Trajectory, model_shapes
from optconform.reports.findings import Case, Recording
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import cases, tolerance
from .scenarios import Stage, expand

_SHAPES = [([[2, 2], [3]], False), ([[2, 2], [1, 3]], False), ([[3, 2]], True)]
"""Tried in turn, because some optimizers take only matrices, and some only sparse gradients."""
_TWINS_OF_A_SEARCH = 8
"""A line search branches on rounding, and one twin may take the same branches by chance."""


@dataclass(frozen=True)
class Played:
    """A case's scenario, with either its recording or what it raised."""

    scenario: Scenario
    recording: Recording | None = None
    failure: Failed | None = None
    searches: bool = False
    """Whether a step evaluated the loss several times."""


@dataclass(frozen=True)
class Recorder:
    """Makes the recordings of one target. It keeps none."""

    subject: Subject
    stage: Stage
    inner_dtype: str = ""
    """A half-precision type that the step computes in although the parameters are wider."""

    def play(self, case: Case, path: str) -> Played:
        """Plays a case once."""
        scenario = expand(case, self.stage, path)
        try:
            trajectory = self.subject.play(scenario)
        except Failed as failure:
            return Played(scenario, failure=failure)
        return Played(scenario, self._recording(scenario, trajectory), searches=trajectory.updates > 1)

    def build(self, case: Case, path: str) -> Played:
        """Only builds the target for a case, to see whether it takes it."""
        scenario = expand(case, self.stage, path)
        return Played(scenario, failure=self.subject.refusal(scenario))

    def controlled(self, played: Played) -> Played:
        """What was just played, less the steps that a few roundings of the gradients would move too far.

        Another CPU rounds otherwise, so such a step would raise a false alarm there.
        """
        stored, scenario = played.recording, played.scenario
        if not stored or stored.holds == "rates" or stored.stride > 1 or scenario.dtype in tolerance.HALF:
            return played
        attempts = range(_TWINS_OF_A_SEARCH if played.searches else 1)
        twins = [tolerance.nudged(scenario, attempt) for attempt in attempts]
        # A resume changes nothing as a rule, and without it a compiled step need not be traced again.
        steady = tolerance.controlled(stored, [self._twin(replace(twin, resume="")) for twin in twins])
        if steady != stored and scenario.resume:
            steady = tolerance.controlled(stored, [self._twin(twin, again=False) for twin in twins])
        return replace(played, recording=steady)

    def _twin(self, scenario: Scenario, again: bool = True) -> Recording | None:
        try:
            return self._recording(scenario, self.subject.play(scenario, again))
        except Failed:
            return None

    def _recording(self, scenario: Scenario, trajectory: Trajectory) -> Recording:
        return tolerance.recording(scenario, trajectory, self.stage.info.options, self.inner_dtype)


def open_recorder(subject: Subject, own_rate: bool = False) -> Recorder | Played:
    """The recorder with the first tensors that the target takes at its defaults, or its first refusal."""
    info, refusals = subject.info, []
    if info.kind == "schedule":
        stages = [Stage(info, [])]
    elif info.kind == "recipe":
        stages = [Stage(info, model_shapes(2, info.ranks), own_rate=own_rate)]
    else:
        stages = [Stage(info, shapes, sparse_only) for shapes, sparse_only in _SHAPES]
    for stage in stages:
        scenario = expand(cases.case_of(info, defaults=True, steps=2), stage, subject.paths[0].name)
        try:
            return Recorder(subject, stage, subject.play(replace(scenario, watch=True)).inner_dtype)
        except Failed as failure:
            refusals.append(Played(scenario, failure=failure))
            if failure.fatal:
                break
    return refusals[0]
