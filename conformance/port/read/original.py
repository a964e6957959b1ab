"""A recipe as it was read and as it ran: what it does to each tensor, and the steps that a port must take."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optconform.adapters.recipe import Recipe, Tensor
from optconform.adapters.scenario import model_shapes
from optconform.probing.roles import Binding
from optconform.reference.bounded import PRECISIONS, Bounded

from .clipping import Clipping
from .driving import Driver, Expectation
from .inputs import SHORT, ProofInputs
from .series import GroupKey, OptionSeries
from .treatments import IdentifiedRule, Treatment
from .values import Value


def in_miniature(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors with a few elements each."""
    shapes = model_shapes(2, [len(tensor.shape) for tensor in tensors])
    return [replace(tensor, shape=shape) for tensor, shape in zip(tensors, shapes, strict=True)]


@dataclass(frozen=True)
class OriginalRun:
    """Updates of the recipe's sample of tensors."""

    inputs: ProofInputs
    theta: np.ndarray
    """After each update: from the original itself or, for groups beyond its miniature, from its rule."""


@dataclass(frozen=True)
class IdentifiedOptimizer:
    """One optimizer of the recipe, and its share of the sample."""

    driver: Driver
    binding: Binding
    method: IdentifiedRule
    precision: str
    """How precisely it computes with float64 parameters."""
    miniature: list[int]
    """The positions in the sample of its miniature's tensors."""
    group_keys: dict[int, GroupKey]
    """The group of each position that is its own."""
    theta: np.ndarray
    """Of its miniature, after each verified update."""


@dataclass(frozen=True)
class Original:
    """A recipe with its rules identified."""

    series: OptionSeries
    treatments: list[Treatment | None]
    """For each tensor. None if it is not trained."""
    clipping: Clipping | None
    sample: list[int]
    """The tensors on which steps are compared: those of the miniatures, and one of each other treatment."""
    inputs: ProofInputs
    optimizers: list[IdentifiedOptimizer]
    lost: list[str]
    """What it has that no port has, each as a phrase."""
    doubts: list[str]
    """Why it may do something other than what was read, each as a sentence."""
    notes: list[str]
    log_notes: list[str]
    """How its log was read."""

    @property
    def recipe(self) -> Recipe:
        return self.series.recipe

    @property
    def steps(self) -> int:
        return self.series.steps

    @property
    def epoch(self) -> int:
        return self.series.epoch

    @property
    def defaults(self) -> frozenset[str]:
        """The roles whose values are known to be defaults: those of a built-in optimizer."""
        info, roles = self.optimizers[0].driver.subject.info, set(self.optimizers[0].binding.names)
        if info.kind != "optimizer":
            return frozenset()
        return frozenset({"lr", *roles} if isinstance(info.options[info.rate], float) else roles)

    def top(self, role: str) -> Value:
        """The largest among the tensors."""
        values = [each.values.get(role, Value(0.0)) for each in dict.fromkeys(self.treatments) if each]
        return max(values, key=lambda value: value.peak)

    @property
    def precision(self) -> str:
        return "float32" if any(each.precision == "float32" for each in self.optimizers) else "float64"

    @property
    def accumulation(self) -> int:
        return self.recipe.optimizers[0].accumulation

    @property
    def averages(self) -> bool:
        return self.recipe.optimizers[0].averages

    @property
    def sample_tensors(self) -> list[Tensor]:
        return in_miniature([self.recipe.tensors[index] for index in self.sample])

    def clipped(self, inputs: ProofInputs) -> ProofInputs:
        trained = [position for position, index in enumerate(self.sample) if self.treatments[index]]
        return inputs.clipped(self.clipping, trained)

    def expect(self, inputs: ProofInputs, precision: str) -> Bounded:
        """θ after each update by the recipe's rules, with the bound on its rounding."""
        value, error, clipped = inputs.thetas.copy(), np.zeros(inputs.thetas.shape), self.clipped(inputs)
        for each in self.optimizers:
            own, columns = clipped.of(list(each.group_keys)), inputs.columns(list(each.group_keys))
            gradients = own.bounded_gradients(PRECISIONS[precision], bool(self.clipping), self.accumulation)
            expectation = Expectation(each.binding, self.series, list(each.group_keys.values()), own)
            expected = expectation(each.method.fitting[0], own.thetas, gradients)
            value[:, columns], error[:, columns] = expected.value, expected.error
        return Bounded(value, error, PRECISIONS[precision])

    def _steps(self, inputs: ProofInputs, played: Sequence[np.ndarray]) -> OriginalRun:
        theta = self.expect(inputs, "float64").value
        for each, own in zip(self.optimizers, played, strict=True):
            theta[:, inputs.columns(each.miniature)] = own
        return OriginalRun(inputs, theta)

    @functools.cached_property
    def whole_run(self) -> OriginalRun:
        return self._steps(self.inputs, [each.theta for each in self.optimizers])

    @functools.cached_property
    def short_run(self) -> OriginalRun:
        """A few updates in a row from θ = 0. All but the first are at the peak learning rate."""
        peak = int(np.argmax(self.top("lr")(np.arange(self.steps))))
        start = max(min(peak, self.steps - SHORT + 1), 1)
        counts = np.r_[0, np.arange(start, min(start + SHORT - 1, self.steps))]
        inputs = ProofInputs.steady(counts, [tensor.shape for tensor in self.sample_tensors])
        for _ in counts[1:]:
            inputs.thetas[1:] = self.expect(inputs, "float64").value[:-1]
        clipped = self.clipped(inputs)
        return self._steps(inputs, [each.driver.play(clipped.of(each.miniature)) for each in self.optimizers])
