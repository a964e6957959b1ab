"""Runs a family's update: what all families share, such as weight decay and skipped steps.

An update is written once, over blocks with a row a step and a column a coordinate. On `Bounded` blocks it
predicts a whole observed run with its tolerance; on plain single rows it optimizes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .bounded import Bounded, Precision, recur, shifted, value_of, where
from .traits import TRAITS

OFF: dict[str, Any] = {
    **dict.fromkeys(["momentum", "dampening", "weight_decay", "lr_decay"], 0.0),
    **dict.fromkeys(["nesterov", "amsgrad", "centered", "maximize"], False),
}
"""The value of each hyperparameter that leaves its feature out."""


@dataclass(frozen=True)
class Family:
    """One parametrised update rule."""

    name: str
    update: Callable[["Step"], Any]
    """Returns θ_{k−1} − θ_k, leaving weight decay aside."""
    roles: tuple[str, ...]
    """The hyperparameters that it reads, besides `lr`, `weight_decay` and `maximize`."""
    traits: Mapping[str, tuple[str, ...]]
    """The answers that it can follow for each trait of its own."""

    def answers(self, trait: str) -> tuple[str, ...]:
        """The possible answers to a trait; none if the family lacks it."""
        return self.traits.get(trait, tuple(TRAITS[trait].answers) if TRAITS[trait].shared else ())


@dataclass(frozen=True)
class Rule:
    """A family with its traits answered. A trait that is left out has its first answer."""

    family: Family
    answers: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, trait: str) -> str:
        return self.answers.get(trait) or next(iter(self.family.answers(trait) or TRAITS[trait].answers))


@dataclass(frozen=True)
class Events:
    """What else happened in a run. A mask has a row a step."""

    missing: Any = False
    """Where a parameter got no gradient."""
    absent: Any = False
    """Where a sparse gradient left a row out."""
    repeats: Any = 1
    """Between how many equal slices a sparse gradient was split."""
    overflow: Any = False
    """Where loss scaling found an infinite gradient."""
    restored: int = 0
    """The step before which the optimizer was saved and restored."""
    scheduled: bool = False
    """Whether the rate came through the framework's scheduler."""
    skipped: Any = 0
    """How many steps the counter was wound over before each row."""


QUIET = Events()


class Step:
    """What an update reads: `g`, `t`, the answers in `rule`, and each hyperparameter as an attribute."""

    def __init__(self, rule: Rule, hyper: Mapping[str, Any], g: Any, t: Any, state: dict[str, Any]) -> None:
        self.rule, self.hyper, self.g, self.t, self.state = rule, hyper, g, t, state
        self.held: Any = False
        self.repeats: Any = 1

    def __getattr__(self, role: str) -> Any:
        return self.hyper[role] if role in self.hyper else OFF[role]

    def on(self, role: str) -> bool:
        """Whether a hyperparameter is ever other than zero."""
        return bool(np.any(value_of(self.hyper.get(role, 0))))

    @property
    def g2(self) -> Any:
        """The squared gradient."""
        return self.g * self.g / self.repeats if np.ndim(self.repeats) else self.g * self.g

    def number(self, value: float) -> Any:
        """A decimal constant, which the tested dtype rounds."""
        return self.g.lift(value) * 1 if isinstance(self.g, Bounded) else value

    def recur(
        self, name: str, a: Any, b: Any, start: Any = 0.0, *, before: bool = False, **options: Any
    ) -> Any:
        """The state x ← a·x + b after each step, or with `before` as each step finds it."""
        start = self.state.get(name, start)
        x = recur(where(self.held, 1.0, a), where(self.held, 0.0, b), start, **options)
        self.state[name] = x[-1]
        return shifted(x, start) if before else x

    def average(self, name: str, x: Any, beta: Any, start: Any = 0.0, *, before: bool = False) -> Any:
        """The moving average m ← βm + (1 − β)x."""
        return self.recur(name, beta, (1 - beta) * x, start, before=before, lerp=True)


def as_float32(value: Any, precision: Precision) -> Bounded:
    """A hyperparameter that a framework may or may not round to float32."""
    return Bounded(value, 2 * np.abs(value - np.float32(value).astype(float)), precision)


def _advance(x: Step, theta: Any) -> Any:
    """θ after each step of a block, given θ before it."""
    decay = x.rule["weight-decay"] if x.on("weight_decay") else "ignored"
    if x.maximize:
        x.g = -x.g
    if decay == "coupled":
        x.g = x.g + x.weight_decay * theta
    move = x.rule.family.update(x)
    if decay == "decoupled-before":
        after = theta - x.lr * x.weight_decay * theta - move
    elif decay == "decoupled-after":
        after = (theta - move) * (1 - x.lr * x.weight_decay)
    elif decay == "decoupled-unscaled":
        after = theta - x.weight_decay * theta - move
    else:
        after = theta - move
    return where(x.held, theta, after)


def predict(
    rule: Rule, hyper: Mapping[str, Any], before: Bounded, g: Bounded, events: Events = QUIET
) -> Bounded:
    """Returns each θ_k with its bound, one step ahead of the observed θ_{k−1} in `before`.

    A hyperparameter is a flag, a `Bounded` number, or a `Bounded` block with a row a step.
    """
    hyper, steps = dict(hyper), np.arange(len(g.value))[:, None]
    if events.scheduled:
        offset = {"step-0": 0, "step-1": 1, "lags": -1}[rule["schedule-start"]]
        hyper["lr"] = hyper["lr"][np.clip(steps[:, 0] + offset, 0, len(steps) - 1)]
    rounded = {"float64": [], "float32-rate": ["lr"], "float32": ["lr", "momentum"]}
    for role in hyper.keys() & rounded[rule["hyperparameter-precision"]]:
        hyper[role] = Bounded(np.float32(hyper[role].value), hyper[role].error, g.precision)

    missing = events.missing & (rule["no-gradient"] == "skipped")
    uncounted = missing & (rule["step-count"] == "per-tensor")
    uncounted = uncounted | events.overflow & (rule["overflow-count"] == "uncounted")
    held = missing | events.overflow | events.absent & (rule["sparse-rows"] == "stand-still")
    if rule["zero-rate"] == "skipped":
        held = held | (hyper["lr"].value == 0)

    x = Step(rule, hyper, g, steps + 1.0 + events.skipped - np.cumsum(uncounted & (steps >= 0), axis=0), {})
    x.held = held
    x.repeats = events.repeats if rule["sparse-repeats"] == "squared-apart" else 1
    with np.errstate(all="ignore"):
        after = _advance(x, before)
        if events.restored and rule["restore"] == "restarts":
            later = steps >= events.restored
            x = Step(rule, hyper, g, np.maximum(steps + 1.0 - events.restored, 0), {})
            x.held = ~later
            after = where(later, _advance(x, before), after)
    if np.ndim(events.repeats):  # a sparse velocity keeps every slice apart, and adds each to θ by itself
        after.error = after.error + g.precision.u * np.cumsum(events.repeats, axis=0) * np.abs(after.value)
    return after


class ReferenceOptimizer:
    """Takes a rule's steps one at a time, and keeps its state. `hyper` is as for `descend`."""

    def __init__(self, rule: Rule, hyper: Mapping[str, Any]) -> None:
        self.varying = {role: values for role, values in hyper.items() if np.ndim(values) == 2}
        self.now = dict(hyper)
        self.state = Step(rule, self.now, None, None, {})

    def step(self, k: int, theta: np.ndarray, g: np.ndarray) -> np.ndarray:
        """θ after step k, counted from 0."""
        self.now.update({role: values[k : k + 1] for role, values in self.varying.items()})
        self.state.g, self.state.t = g[None], np.array([[k + 1.0]])
        return _advance(self.state, theta[None])[0]


def descend(
    rule: Rule,
    hyper: Mapping[str, Any],
    theta0: np.ndarray,
    gradient: Callable[[int, np.ndarray], np.ndarray],
    steps: int,
) -> np.ndarray:
    """Returns θ₁…θ_K of the rule running free on `gradient(k, θ)`.

    A hyperparameter is a flag, a number, a vector like θ, or a block with a row a step.
    """
    optimizer, out, theta = ReferenceOptimizer(rule, hyper), np.empty((steps, len(theta0))), theta0
    for k in range(steps):
        theta = out[k] = optimizer.step(k, theta, gradient(k, theta))
    return out
