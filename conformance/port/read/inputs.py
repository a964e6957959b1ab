"""The steps and the seeded gradients that an original and its port are both given."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optconform.reference.bounded import ROUNDINGS, Bounded, Precision

from .clipping import Clipping
from .curves import FLOAT32_ERROR, FittedCurve

_SECONDS = 20.0
"""A run that would take longer to verify is verified only in part."""
SHORT = 8
"""The updates of a trial in a training loop."""
_SECONDS_A_TENSOR = 6e-5
"""For one step on both sides. It is fixed, so that what is verified does not depend on the machine."""
_FIRST, _FEWEST = 2000, 200
"""The most and the fewest steps that are verified at the start of such a run."""
_SPREAD, _AROUND = 50, 10
"""How many stretches are verified after those, and the most steps on each side of a stretch's middle."""


def steps_to_verify(steps: int, curves: Collection[FittedCurve], tensor_steps: int) -> np.ndarray:
    """All, or the start, the end, every change of phase, and stretches in between.

    `tensor_steps` is the cost of one update: its tensors, times its batches.
    """
    affordable = int(_SECONDS / (_SECONDS_A_TENSOR * tensor_steps))
    if steps <= max(affordable, _FEWEST):
        return np.arange(steps)
    first = int(np.clip(affordable // 2, _FEWEST, _FIRST))
    around = max(_AROUND * first // _FIRST, 2)
    marks = [np.linspace(0, steps, _SPREAD, dtype=int), *(curve.changes(steps) for curve in curves)]
    near = np.concatenate(marks)[:, None] + np.arange(-around, around)
    return np.union1d(np.arange(min(first, steps)), near.clip(0, steps - 1))


def _single(values: np.ndarray) -> np.ndarray:
    """Values that a backend without float64 is given exactly."""
    return values.astype("float32").astype(float)


@dataclass(frozen=True)
class ProofInputs:
    """θ is set before each update, so that rounding does not accumulate. Blocks have a row an update."""

    counts: np.ndarray
    """Which update of the run each row is."""
    shapes: Sequence[Sequence[int]]
    thetas: np.ndarray
    gradients: np.ndarray

    @classmethod
    def varied(cls, counts: np.ndarray, shapes: Sequence[Sequence[int]]) -> "ProofInputs":
        """In every tensor, one element has ordinary gradients and one has gradients as small as ε."""
        rng = np.random.default_rng(0)
        place = np.concatenate([np.arange(math.prod(shape)) % 4 for shape in shapes])
        # Each block is drawn with a seed of its own, so that a shorter run is the start of a longer one.
        theta, size, gradient = (np.random.default_rng(seed) for seed in rng.integers(2**32, size=3))
        block = len(counts), len(place)
        thetas = theta.normal(size=block) * np.array([1, 1e-6, 1, 1e-2])[place]
        # Sizes that vary from step to step let v fall, without which AMSGrad is Adam.
        sizes = 10 ** size.uniform(-2, 0, block) * np.array([1, 1e-7, 1e2, 1e-4])[place]
        return cls(counts, shapes, _single(thetas), _single(sizes * gradient.normal(size=block)))

    @classmethod
    def steady(cls, counts: np.ndarray, shapes: Sequence[Sequence[int]]) -> "ProofInputs":
        """Gradients of one sign, which bfloat16 holds exactly, so that θ moves steadily away from zero."""
        block = len(counts), sum(map(math.prod, shapes))
        return cls(counts, shapes, np.zeros(block), np.random.default_rng(0).integers(4, 32, block) / 4)

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    def columns(self, tensors: Sequence[int]) -> np.ndarray:
        ends = np.cumsum(self.sizes)
        return np.concatenate([np.arange(ends[index] - self.sizes[index], ends[index]) for index in tensors])

    def of(self, tensors: Sequence[int]) -> "ProofInputs":
        """The inputs of some of the tensors."""
        columns, shapes = self.columns(tensors), [self.shapes[index] for index in tensors]
        return ProofInputs(self.counts, shapes, self.thetas[:, columns], self.gradients[:, columns])

    def first(self, steps: int) -> "ProofInputs":
        return ProofInputs(self.counts[:steps], self.shapes, self.thetas[:steps], self.gradients[:steps])

    def clipped(self, clipping: Clipping | None, trained: Sequence[int]) -> "ProofInputs":
        """The inputs as the rule gets them. Only the `trained` tensors count in a norm."""
        if not clipping:
            return self
        gradients, own = self.gradients.copy(), self.of(trained)
        gradients[:, self.columns(trained)] = clipping(own.gradients, own.sizes)
        return replace(self, gradients=gradients)

    def batches(self, count: int, averaged: bool) -> np.ndarray:
        """For each update, `count` unequal gradients whose mean or sum is its own."""
        weights = np.ones(count)
        weights[: count // 2 * 2] = np.tile([1.5, 0.5], count // 2)
        return self.gradients[:, None, :] * (weights if averaged else weights / count)[:, None]

    def bounded_gradients(self, precision: Precision, is_clipped: bool, batches: int) -> Bounded:
        # A framework may keep the limit of its clipping in float32.
        share = (FLOAT32_ERROR if is_clipped else 0) + ROUNDINGS * precision.u * (batches - 1)
        return Bounded(self.gradients, share * np.abs(self.gradients), precision)
