"""The run that the original and its port both take, and what each candidate rule expects of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optconform.adapters.scenario import Info, Scenario
from optconform.probing.roles import Binding
from optconform.reference.bounded import PRECISIONS, Bounded
from optconform.reference.engine import OFF, Events, Rule, as_float32, predict
from optconform.running.subject import Subject

from .clipping import Clip
from .curves import SINGLE, allowance
from .recipe import SHAPES, SIZES, Recipe

PATIENCE = 60.0
"""The seconds past which only a part of the run is verified."""
_SECONDS_A_STEP = {"torch": 3e-4, "optax": 5e-4, "keras": 2e-4, "eager": 3e-3}
"""Fixed figures, so that the part which is verified does not depend on the machine."""
_FIRST, _SPREAD, _AROUND = 2000, 50, 10
_DOUBLE = PRECISIONS["float64"]


def path_of(info: Info) -> str:
    """The path on which a target trains: the first compiled one, if it has any."""
    return next((path for path in info.paths if path.traced and not path.on_request), info.paths[0]).name


def counts_for(recipe: Recipe) -> np.ndarray:
    """The steps to verify: all, or the start, the end, every change of phase, and stretches in between."""
    request, info = recipe.request, recipe.subject.info
    source = info.framework if info.framework in _SECONDS_A_STEP else "keras"
    source = "eager" if source == "keras" and path_of(info) == "default" else source
    if (
        request.verify_all
        or request.steps * (_SECONDS_A_STEP[source] + _SECONDS_A_STEP[request.to]) < PATIENCE
    ):
        return np.arange(request.steps)
    curves = {value.curve for values in recipe.values.values() for value in values if value.curve}
    marks = [np.linspace(0, request.steps, _SPREAD, dtype=int), *(c.changes(request.steps) for c in curves)]
    near = np.concatenate(marks)[:, None] + np.arange(-_AROUND, _AROUND)
    return np.union1d(np.arange(_FIRST), near.clip(0, request.steps - 1))


@dataclass(frozen=True)
class Course:
    """Seeded gradients, and a θ that is set before each step so that rounding does not accumulate."""

    counts: np.ndarray
    thetas: np.ndarray
    gradients: np.ndarray
    clip: Clip | None = None
    """What the optimizer does to the gradients before its rule sees them."""

    @classmethod
    def over(cls, counts: np.ndarray, scale: float = 1.0) -> "Course":
        """In every tensor, one element has ordinary gradients and one has gradients as small as ε."""
        rng, place = np.random.default_rng(0), np.concatenate([np.arange(size) for size in SIZES])
        thetas = rng.normal(size=(len(counts), len(place))) * np.array([1, 1e-6, 1, 1e-2])[place]
        # Sizes that vary from step to step let v fall, without which AMSGrad is Adam.
        sizes = 10 ** rng.uniform(-2, 0, thetas.shape) * np.array([1, 1e-7, 1e2, 1e-4])[place]
        return cls(counts, thetas, scale * sizes * rng.normal(size=thetas.shape))

    def first(self, steps: int) -> "Course":
        return Course(self.counts[:steps], self.thetas[:steps], self.gradients[:steps], self.clip)

    def play(self, subject: Subject, **fields: Any) -> np.ndarray:
        """θ after each step in the subject's real framework, in float64."""
        fields |= {"thetas": self.thetas, "counts": self.counts, "path": path_of(subject.info)}
        return subject.play(Scenario(self.thetas[0], self.gradients, SHAPES, dtype="float64", **fields)).theta

    def hyperparameters(self, recipe: Recipe, binding: Binding) -> dict[str, Any]:
        """By role, each with what a trip through float32 can do to it."""
        hyper: dict[str, Any] = {"eps": as_float32(0.0, _DOUBLE)}
        for role, value in binding.built_in.items():
            hyper[role] = value if isinstance(value, bool) else as_float32(value, _DOUBLE)
        for role, name in {**binding.names, "lr": "lr"}.items():
            block = recipe.blocks[name]
            if isinstance(OFF.get(role), bool):
                hyper[role] = bool(block.any())
            elif len(block) > 1:
                values = np.repeat(recipe.at(name, self.counts), SIZES, axis=1)
                room = np.stack([allowance(np.arange(len(block)), c)[self.counts] for c in block.T], axis=1)
                hyper[role] = Bounded(values, np.repeat(room + np.zeros(len(SIZES)), SIZES, axis=1), _DOUBLE)
            else:
                typed = np.repeat([value.factor for value in recipe.values[name]], SIZES)
                hyper[role] = as_float32(typed[None], _DOUBLE)
        return hyper

    def expect(self, rule: Rule, hyper: Mapping[str, Any]) -> Bounded:
        """θ after each step by the rule, with its bound."""
        steps = len(self.counts)
        hyper = {k: v[:steps] if isinstance(v, Bounded) and v.value.ndim else v for k, v in hyper.items()}
        before, g = Bounded(self.thetas, 0.0, _DOUBLE), Bounded(self.gradients, 0.0, _DOUBLE)
        if self.clip:
            clipped = self.clip(self.gradients, SIZES)
            g = Bounded(clipped, SINGLE * np.abs(clipped), _DOUBLE)  # the limit may be kept in float32
        return predict(rule, hyper, before, g, Events(skipped=(self.counts - np.arange(steps))[:, None]))
