"""Drives one optimizer of a recipe in its own framework, and says what a rule expects of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optconform.adapters.scenario import Scenario
from optconform.probing.observation import relevant_traits
from optconform.probing.roles import Binding
from optconform.reference.bounded import Bounded, Precision, value_of
from optconform.reference.engine import OFF, Events, Rule, as_float32, predict
from optconform.running.subject import Subject

from .curves import allowance
from .inputs import ProofInputs
from .series import GroupKey, OptionSeries
from .values import as_typed

_WORTH_COMPILING = 100
"""The steps beyond which a compiled path is quicker than an eager one."""


@dataclass(frozen=True)
class Driver:
    """The miniature of one optimizer, with the group that each of its tensors stands for."""

    subject: Subject
    series: OptionSeries
    group_keys: Sequence[GroupKey | None]
    number: int
    """The optimizer's index in `Recipe.optimizers`."""

    @property
    def training_path(self) -> str:
        """The path on which people train: the first compiled one, if there is any."""
        paths = self.subject.paths
        return next((path for path in paths if path.traced), paths[0]).name

    def play(self, inputs: ProofInputs, **fields: Any) -> np.ndarray:
        """θ after each update, in float64. The recipe's schedule is in charge, unless a log replaces it."""
        is_long = len(inputs.counts) > _WORTH_COMPILING
        fields["path"] = self.training_path if is_long else self.subject.paths[0].name
        if self.subject.info.kind == "optimizer":  # a built-in one, which may have no rate of its own
            fields["lr"] = np.full(len(inputs.counts), self.series((0, 0), "lr")[0])
        elif self.series.logged is not None:
            fields["lr"] = self.series.logged[inputs.counts]
            fields["shares"] = [self.series.shares[key] if key else 0.0 for key in self.group_keys]
        scenario = Scenario(
            inputs.thetas[0],
            inputs.gradients,
            [list(shape) for shape in inputs.shapes],
            thetas=inputs.thetas,
            counts=inputs.counts,
            period=self.series.period(self.number),
            dtype="float64",
            **fields,
        )
        theta = self.subject.play(scenario).theta
        return np.vstack([theta, np.full((len(inputs.counts) - len(theta), theta.shape[1]), np.nan)])


class Expectation:
    """What the rules of one family predict for tensors of some groups, from the numbers as they were read."""

    def __init__(
        self,
        binding: Binding,
        series: OptionSeries,
        group_keys: Sequence[GroupKey | None],
        inputs: ProofInputs,
    ) -> None:
        self.family, self.counts = binding.family, inputs.counts
        self.flags: dict[str, bool] = {}
        self.numbers: dict[str, tuple[np.ndarray, Any]] = {"eps": (np.zeros(()), None)}
        """By role, a block or a row of values, and for a block how far float32 can move them."""
        for role, value in binding.built_in.items():
            if isinstance(value, bool):
                self.flags[role] = value
            else:
                self.numbers[role] = np.array(value), None
        for role, name in {**binding.names, "lr": "lr"}.items():
            each = [series(key, name) if key else np.zeros(1) for key in group_keys]
            if isinstance(OFF.get(role), bool):
                self.flags[role] = any(own.any() for own in each)
            elif all(len(own) == 1 for own in each):
                self.numbers[role] = (
                    np.repeat([[as_typed(own[0]) for own in each]], inputs.sizes, axis=1),
                    None,
                )
            else:
                each = [np.broadcast_to(own, series.steps) for own in each]
                values = np.column_stack([own[self.counts] for own in each])
                tolerance = np.column_stack(
                    [allowance(np.arange(len(own)), own)[self.counts] for own in each]
                )
                self.numbers[role] = (
                    np.repeat(values, inputs.sizes, axis=1),
                    np.repeat(tolerance, inputs.sizes, axis=1),
                )

    def choices(self) -> dict[str, tuple[str, ...]]:
        """The answers to each trait that these hyperparameters bring into play."""
        present = {"", *(role for role, on in self.flags.items() if on)}
        present |= {role for role, (values, _) in self.numbers.items() if values.any()}
        present |= {f"no-{role}" for role in ("momentum", "initial") if role not in present}
        for role, event in (("lr", "zero-rate"), ("momentum", "zero-momentum")):
            block = np.atleast_2d(self.numbers.get(role, (0, None))[0])
            if (block.any(axis=0) != block.all(axis=0)).any():
                present.add(event)
        return {trait: self.family.answers(trait) for trait in relevant_traits(self.family, present)}

    def __call__(self, answers: Mapping[str, str], thetas: np.ndarray, gradients: Bounded) -> Bounded:
        """θ after each of the first updates, with its bound."""
        steps, precision = len(thetas), gradients.precision
        hyper: dict[str, Any] = dict(self.flags)
        for role, (values, tolerance) in self.numbers.items():
            hyper[role] = _bounded(values, tolerance, steps, precision)
        skipped = (self.counts[:steps] - np.arange(steps))[:, None]
        before = Bounded(thetas, 0.0, precision)
        after = predict(Rule(self.family, answers), hyper, before, gradients, Events(skipped=skipped))
        return Bounded(value_of(after), after.error + precision.floor, precision)


def _bounded(values: np.ndarray, tolerance: Any, steps: int, precision: Precision) -> Bounded:
    return (
        as_float32(values, precision)
        if tolerance is None
        else Bounded(values[:steps], tolerance[:steps], precision)
    )
