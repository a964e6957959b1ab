"""A played experiment, laid out for the reference: what each candidate rule expects of it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from optconform.adapters.scenario import Trajectory
from optconform.reference.bounded import PRECISIONS, ROUNDINGS, Bounded, Precision
from optconform.reference.engine import OFF, Events, Family, Rule, as_float32, predict
from optconform.reference.traits import TRAITS

from .experiment import Experiment
from .judge import Trial


def relevant_traits(family: Family, present: set[str]) -> list[str]:
    """The traits whose answer makes a difference where these hyperparameters and events are in play."""
    return [name for name in TRAITS if family.answers(name) and TRAITS[name].needs in present]


class Observation:
    """Every block has a row for each step, and a column for each element that the trajectory holds."""

    def __init__(self, experiment: Experiment, trajectory: Trajectory) -> None:
        scenario = experiment.scenario
        self.experiment, self.scenario, self.trajectory = experiment, scenario, trajectory
        self.observed = trajectory.theta
        self.steps, columns = self.observed.shape
        self.elements = np.arange(columns) if trajectory.elements is None else trajectory.elements
        sizes = [math.prod(shape) for shape in scenario.shapes]
        self.tensors = np.searchsorted(np.cumsum(sizes), self.elements, "right")
        """The tensor that each column belongs to."""
        lanes = self.elements if scenario.lanes is None else scenario.lanes[self.elements]
        self.before = np.vstack([scenario.theta0[lanes], self.observed[:-1]])
        self.events = self._events()
        self.gradients = np.where(
            self.events.get("missing", False), 0, scenario.gradients[: self.steps, lanes]
        )
        self.read = self._read_hyperparameters()
        """By role, those that are only known from the target, which may have rounded them."""
        self.exact = {role: v for role, v in self._set_hyperparameters().items() if role not in self.read}
        """By role, those that the scenario set."""
        self.hyperparameters = {**self.exact, **self.read}
        """By role, all of them."""
        self.present = self._present()
        """The hyperparameters and events that are in play, as `Trait.needs` names them."""

    def _events(self) -> dict[str, Any]:
        """The fields of `Events` that the scenario calls for."""
        scenario, step = self.scenario, np.arange(self.steps)[:, None]
        events: dict[str, Any] = {}
        if scenario.missing:
            events["missing"] = np.isin(step, scenario.missing) & (self.tensors == len(scenario.shapes) - 1)
        if scenario.overflows:
            events["overflow"] = np.isin(step, scenario.overflows)
        if scenario.rows:
            height, width = scenario.shapes[0]
            named = [np.bincount(rows, minlength=height) for rows in scenario.rows[: self.steps]]
            counts = np.ones(self.observed.shape)
            counts[:, : height * width] = np.repeat(named, width, axis=1)
            if counts.all():
                events["repeats"] = counts
            else:
                events["absent"] = counts == 0
        if scenario.resume:
            events["restored"] = scenario.resume_step
        if scenario.scheduled:
            events["scheduled"] = True
        return events

    def _read_hyperparameters(self) -> dict[str, Any]:
        binding, settings = self.experiment.binding, self.trajectory.settings
        read = dict(binding.built_in)
        for role, name in binding.names.items():
            if name not in settings:
                continue
            block = self._by_column(settings[name])
            if (block == block.flat[0]).all():
                read[role] = type(OFF.get(role, 0.0))(block.flat[0])
            else:
                read[role] = True if isinstance(OFF.get(role), bool) else block
        if "lr" in settings:
            read["lr"] = self._by_column(settings["lr"]) + np.zeros((self.steps, 1))
        elif self.scenario.lr is None and "lr" not in self.experiment.values:
            read["lr"] = np.full((self.steps, 1), np.nan)  # nothing says what it is, so nothing can fit
        return read

    def _by_column(self, block: np.ndarray) -> np.ndarray:
        """A block with a column for each tensor, as one column or one for each element."""
        if (block == block[:, :1]).all():
            return block[: self.steps, :1]
        return block[: self.steps, self.tensors]

    def _set_hyperparameters(self) -> dict[str, Any]:
        scenario, exact = self.scenario, dict(self.experiment.values)
        for role, name in self.experiment.binding.names.items():
            if name in scenario.changes:
                exact[role] = scenario.changes[name][:, None]
            if any(name in group for group in scenario.groups):
                exact[role] = self._by_group(name, exact[role])
        if scenario.lr is not None:
            exact["lr"] = scenario.lr[:, None]
        if "lr" in exact:
            factors = self._by_group("lr", 1.0) if scenario.groups else 1.0
            exact["lr"] = exact["lr"] * factors + np.zeros((self.steps, 1))
        return exact

    def _by_group(self, name: str, default: float) -> np.ndarray:
        return np.array([[group.get(name, default) for group in self.scenario.groups]])[:, self.tensors]

    def _present(self) -> set[str]:
        probe, hyper = self.experiment.probe, self.hyperparameters
        switched_on = {role for role, value in hyper.items() if np.any(value)}
        conditions = {
            "": True,
            "no-momentum": "momentum" not in switched_on,
            "no-initial": "initial" not in hyper,
            "zero-rate": not np.any(hyper["lr"], axis=-1).all(),
            "zero-momentum": "zero-momentum" in probe.asks,
            "decimals": "lr" in probe.needs,
        }
        return switched_on | self.events.keys() | {name for name, holds in conditions.items() if holds}

    def relevant(self) -> list[str]:
        """The family's traits whose answer makes a difference here."""
        return relevant_traits(self.experiment.binding.family, self.present)

    def trial(self, choices: Mapping[str, Sequence[str]], precision: Precision, **override: Any) -> Trial:
        """Holds the trajectory against each combination of `choices`. `override` replaces roles' values."""
        hyper: dict[str, Any] = {}
        for role, value in self.exact.items():
            hyper[role] = value if isinstance(value, bool) else Bounded(value, 0.0, precision)
        for role, value in self.read.items():
            hyper[role] = value if isinstance(value, bool) else as_float32(value, precision)
        if self.scenario.lr is None and "lr" in self.read:
            # A compiled step evaluates the schedule again in float32, and may round it otherwise. A warm-up
            # is computed as the peak less nearly as much, so a small rate carries the peak's rounding.
            rates = self.read["lr"]
            largest = np.maximum(rates.max(axis=0), self.experiment.peak_rate)
            hyper["lr"] = Bounded(rates, ROUNDINGS * PRECISIONS["float32"].u * largest, precision)
        for role, value in override.items():
            hyper[role] = Bounded(value, 0.0, precision)
        before, gradients = Bounded(self.before, 0.0, precision), Bounded(self.gradients, 0.0, precision)
        if self.scenario.curvature is not None:
            gradients = gradients + self.scenario.curvature * before
        family, events = self.experiment.binding.family, Events(**self.events)

        def expect(answers: Mapping[str, str]) -> Bounded:
            return predict(Rule(family, answers), hyper, before, gradients, events)

        return Trial(self.observed, choices, expect, self.elements, self.before)

    def judge(self, known: Mapping[str, Sequence[str]]) -> tuple[Trial, Trial | None]:
        """The trial of every answer that `known` leaves open.

        If float64 fits only as precisely as float32, that trial comes first, and the strict one second.
        """
        family, dtype = self.experiment.binding.family, self.scenario.dtype
        choices = {trait: known.get(trait) or family.answers(trait) for trait in self.relevant()}
        trial = self.trial(choices, PRECISIONS[dtype])
        if not trial.fitting and dtype == "float64":
            coarse = self.trial(choices, PRECISIONS["float32"])
            if coarse.fitting:
                return coarse, trial
        return trial, None
