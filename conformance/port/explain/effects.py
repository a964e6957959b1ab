"""Measures how much each difference matters, by training a small network with it alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optconform.adapters.recipe import Tensor
from optconform.probing.judge import number
from optconform.reference.engine import ReferenceOptimizer
from optconform.reports.porting import Effect, Explanation

from . import network
from .differences import SetupDifference, TensorSetup, TrainingSetup

_MOST_STEPS = 1000
"""A longer schedule is played faster, so that it fits."""
_MOST_BATCHES = 8
"""Of those that an update accumulates, this many are drawn."""


class NetworkTrainer:
    """The small network, each of whose elements is trained as some tensor of the user's model is."""

    def __init__(self, tensors: Sequence[Tensor], kinds: Sequence[object], steps: int) -> None:
        """`kinds` tells apart the tensors that are trained differently, so that none is passed over."""
        self.problem, self.steps = network.Problem(), steps
        self.counts = np.linspace(0, steps - 1, min(steps, _MOST_STEPS)).round().astype(int)
        self.owners = _owners(tensors, kinds)

    def run(self, setup: TrainingSetup, seed: int = 0) -> np.ndarray:
        """The final parameters."""
        settings = [setup.settings[owner] for owner in self.owners]
        by_rule: dict[str, list[int]] = {}
        for column, setting in enumerate(settings):
            if setting:
                key = repr((setting.rule.family.name, setting.rule.answers, sorted(setting.flags)))
                by_rule.setdefault(key, []).append(column)
        optimizers = [
            (np.array(own), self._optimizer([settings[c] for c in own])) for own in by_rule.values()
        ]
        trained = np.array([setting is not None for setting in settings])
        signs = np.array([-1 if setting and "maximize" in setting.flags else 1 for setting in settings])
        drawn = min(setup.accumulation, _MOST_BATCHES)
        batches = self.problem.batches(len(self.counts) * drawn, seed)[: len(self.counts) * drawn]
        theta = self.problem.theta0.copy()
        for k, batch in enumerate(batches.reshape(len(self.counts), -1)):
            g = np.where(trained, self.problem.gradient(theta, batch) * signs, 0)
            if not setup.averages:
                g = g * setup.accumulation
            if setup.clipping:
                g = setup.clipping(g, network.SIZES)
            for columns, optimizer in optimizers:
                theta[columns] = optimizer.step(k, theta[columns], g[columns])
        return theta

    def _optimizer(self, settings: Sequence[Any]) -> ReferenceOptimizer:
        first: TensorSetup = settings[0]
        hyper: dict[str, Any] = dict.fromkeys(first.flags, True)
        distinct = list(dict.fromkeys(settings))
        for role in {role for setting in distinct for role in setting.values}:
            block = np.column_stack([setting.value(role)(self.counts) for setting in distinct])
            hyper[role] = block[:, [distinct.index(setting) for setting in settings]]
        return ReferenceOptimizer(first.rule, hyper)

    def explain(
        self, first: TrainingSetup, differences: Sequence[SetupDifference], together: TrainingSetup | None
    ) -> Explanation:
        """Each difference alone, all of them `together`, and a reshuffling of the batches beside them."""
        with np.errstate(all="ignore"):
            reference = self.run(first)

            def effect(title: str, theta: np.ndarray, *sides: str) -> Effect:
                drift = np.linalg.norm(theta - reference) / np.linalg.norm(reference)
                loss = self.problem.loss(theta) / np.float64(self.problem.loss(reference)) - 1
                return Effect(title, number(drift), number(loss), *sides)

            effects = [effect(d.title, self.run(d.change(first)), d.first, d.second) for d in differences]
            whole = effect("All of them together", self.run(together)) if together else None
            yardstick = effect("For scale: the batches reshuffled", self.run(first, seed=1))
        pace = f"{self.steps:,} steps"
        if self.steps > len(self.counts):
            pace += f" compressed to {len(self.counts):,},"
        effects.sort(key=lambda each: math.inf if each.drift is None else each.drift, reverse=True)
        return Explanation(f"{network.DESCRIPTION}, with {pace} and one seed", effects, whole, yardstick)


def _owners(tensors: Sequence[Tensor], kinds: Sequence[object]) -> np.ndarray:
    """For each element of the network, the index of a tensor of the user's that is of the same sort."""

    def sort_of(tensor: Tensor) -> str:
        if tensor.layer == "norm":
            return "shift" if tensor.role == "bias" else "scale"
        return "bias" if tensor.role == "bias" or len(tensor.shape) < 2 else "matrix"

    sorts = np.repeat(["matrix", "bias", "scale", "shift", "matrix", "bias"], network.SIZES)
    owners = np.zeros(len(sorts), int)
    for sort in dict.fromkeys(sorts.tolist()):
        columns = np.flatnonzero(sorts == sort)
        own = [index for index, tensor in enumerate(tensors) if sort_of(tensor) == sort]
        own = own or [index for index, tensor in enumerate(tensors) if len(tensor.shape) < 2]
        own = own or list(range(len(tensors)))
        owners[columns] = np.array(own)[np.arange(len(columns)) * len(own) // len(columns)]
        # In a model with more tensors than that, one that is trained like no other must still be included.
        present = {kinds[owner] for owner in owners[columns]}
        missing = {kinds[index]: index for index in own if kinds[index] not in present}
        chosen = list(missing.values())[: len(columns) // 2]
        owners[columns[1::2][: len(chosen)]] = chosen
    return owners
