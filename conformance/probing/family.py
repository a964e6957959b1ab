"""Finds the family of update rules that an optimizer belongs to. Its name plays no part."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from optconform.adapters.scenario import Trajectory
from optconform.reference.bounded import PRECISIONS
from optconform.reports.findings import Question
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import exhibits, roles
from .experiment import Experiment, Schedules, Setup, prepare
from .judge import Trial
from .observation import Observation
from .probes import LINEARITY, MAIN
from .roles import Binding

FAMILY, MOMENTUM_RULE = Question("family"), Question("momentum-rule")


@dataclass(frozen=True)
class Member:
    """How a target is a member of a family."""

    setup: Setup
    main: Trajectory
    """The main probe's, on the first path in float32."""


class FamilySearch:
    """Tries the main probe of each family that a target's options allow."""

    def __init__(self, subject: Subject, notes: Notes, seed: int = 0) -> None:
        self.subject, self.notes, self.seed = subject, notes, seed
        self.schedules: Schedules = "any"
        self.misses: list[tuple[Observation, Trial]] = []
        self.failures: list[tuple[Experiment, Failed]] = []

    def run(self) -> Member | None:
        """Notes the family, or how the target leaves the nearest one."""
        for binding in self.bindings():
            if member := self._try(binding):
                return member
        if self.misses:
            self._note_nearest_miss()
        elif self.failures:
            experiment, failure = self.failures[0]
            # A built-in that refuses the probe may only want other tensors, as Muon does.
            optional = not self.subject.is_own
            for question in self._questions(experiment.binding):
                self.notes.add_failure(experiment.scenario, question, failure, optional)
        return None

    def bindings(self) -> Iterator[Binding]:
        """The ways in which the target's options may play a family's roles, likeliest first."""
        yield from roles.guesses(self.subject.info, self.subject.is_own)
        if binding := roles.plain_sgd(self.subject.info):
            yield replace(binding, built_in={"momentum": self._hidden_momentum(binding)})

    def _setup(self, binding: Binding) -> Setup:
        return Setup(self.subject.info, binding, self.schedules, self.seed)

    def _hidden_momentum(self, binding: Binding) -> float:
        """The factor by which an impulse fades from step to step at a constant learning rate."""
        probe = replace(MAIN, fields={"lr": np.full(6, 0.25)} if self.schedules == "any" else {})
        experiment = prepare(self._setup(binding), probe, self.subject.paths[0], "float64")
        try:
            moves = np.diff(self.subject.play(experiment.scenario).theta[:3, 0])
        except Failed:
            return 0.0
        if len(moves) == 2 and abs(moves[1]) < abs(moves[0]):
            return float(f"{moves[1] / moves[0]:.7g}")
        return 0.0

    def _play_main(self, binding: Binding) -> tuple[Experiment, Trajectory] | None:
        """Plays the main probe with the freest kind of schedule that the target can express."""
        experiment = prepare(self._setup(binding), MAIN, self.subject.paths[0], "float32")
        try:
            return experiment, self.subject.play(experiment.scenario)
        except Failed as failure:
            if failure.stage != "unsupported" or self.schedules != "any":
                self.failures.append((experiment, failure))
                return None
        self.schedules = "own" if self.subject.info.kind == "recipe" else "inverse-time"
        return self._play_main(binding)

    def _try(self, binding: Binding) -> Member | None:
        played = self._play_main(binding)
        if not played:
            return None
        experiment, trajectory = played
        for variant in binding.variants():
            observation = Observation(replace(experiment, binding=variant), trajectory)
            trial, _ = observation.judge({})
            if trial.fitting and not trial.vacuous:
                if miss := self._nonlinearity(variant):
                    self.misses.append(miss)
                    return None
                self.notes.family = binding.family.name
                trial.overall(self.notes.family).add_to(self.notes, experiment.scenario, FAMILY)
                return Member(self._setup(variant), trajectory)
            if variant is binding:
                self.misses.append((observation, trial))
        return None

    def _nonlinearity(self, binding: Binding) -> tuple[Observation, Trial] | None:
        """How a target that is SGD on impulses, as sign descent is, leaves it on other gradients."""
        if binding.family.name != "sgd":
            return None
        experiment = prepare(self._setup(binding), LINEARITY, self.subject.paths[0], "float32")
        try:
            observation = Observation(experiment, self.subject.play(experiment.scenario))
        except Failed:
            return None  # a later probe reports it
        # An SGD that merely rounds badly is still one, and its confirmation says how it is off.
        choices = {trait: binding.family.answers(trait) for trait in observation.relevant()}
        trial = observation.trial(choices, PRECISIONS["bfloat16"])
        return None if trial.best.margin <= 1 else (observation, trial)

    def _questions(self, binding: Binding) -> list[Question]:
        asks_momentum = binding.family.name == "sgd" and (self.subject.is_own or "momentum" in binding.names)
        return [FAMILY, MOMENTUM_RULE] if asks_momentum else [FAMILY]

    def _note_nearest_miss(self) -> None:
        def nearness(miss: tuple[Observation, Trial]) -> tuple[int, int]:
            observation, trial = miss
            return trial.best.step, len(observation.experiment.binding.names)

        observation, trial = max(self.misses, key=nearness)
        binding, lr = observation.experiment.binding, observation.scenario.lr
        hint = " Recordings still gate it."
        if lr is not None:
            constant = np.full((len(lr), 1), lr.max())
            if observation.trial(trial.choices, PRECISIONS["float32"], lr=constant).fitting:
                hint = " It ignored the learning rate that was set, and kept the one that it was built with."
        for question in self._questions(binding):
            if question.kind in trial.choices:
                verdict = trial.verdict(question.kind)
            else:
                verdict = trial.overall(binding.family.name)
            replace(verdict, detail=verdict.detail + hint).add_to(self.notes, observation.scenario, question)
            if question == MOMENTUM_RULE:
                exhibits.add(self.notes, observation)
