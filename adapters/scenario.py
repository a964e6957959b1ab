"""What an adapter is asked to do, and what it saw: plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

REQUIRED = "<required>"
"""Stands for the default of an option that has none."""


RATE_NAMES = ("lr", "learning_rate", "learn_rate", "step_size", "stepsize", "rate", "eta", "alpha")
"""What optimizers call their learning rate, likeliest first."""


STAND_IN_RANKS = (2, 1, 1, 1, 2, 1)
"""The stand-in model: weight and bias of the layers `hidden`, `norm` and `output`."""


def model_shapes(width: int, ranks: Sequence[int] = STAND_IN_RANKS) -> list[list[int]]:
    """The tensors of a recipe's miniature, by default the stand-in's."""
    return [[width, width, *[1] * rank][:rank] for rank in ranks]


CALL_STEP = 2
"""The third step, when an average or an accumulation of two steps is under way."""


class Unsupported(Exception):
    """The target cannot express the scenario."""


@dataclass(frozen=True)
class Scenario:
    """One run. Steps count from 0, and the parameters are flattened and joined into one vector.

    A scenario with no columns in `gradients` asks only for the rates, of a schedule or of a recipe. A
    recipe's setting then has one row if it never changes.
    """

    theta0: np.ndarray
    gradients: np.ndarray
    """One row a step."""
    shapes: list[list[int]] = field(default_factory=list)
    """How the vector splits into tensors. Empty means one vector; a recipe takes `model_shapes`."""
    lanes: np.ndarray | None = None
    """For big tensors: the column of `theta0` and `gradients` that each element repeats."""
    curvature: np.ndarray | None = None
    """Adds curvature · θ to each gradient: a quadratic with a diagonal Hessian."""
    thetas: np.ndarray | None = None
    """Overwrites θ before each step, so that rounding does not accumulate."""
    options: dict[str, Any] = field(default_factory=dict)
    """Constructor arguments by the target's own names. `betas[1]` is one item of a tuple, and
    `{"code": …}` is a Python expression for an object, such as an inner optimizer."""
    lr: np.ndarray | None = None
    """The rate at each step. None leaves it to the target and its own scheduler."""
    scheduled: bool = False
    """Deliver `lr` through the framework's scheduler mechanism, and not by setting it."""
    changes: dict[str, np.ndarray] = field(default_factory=dict)
    """Other options that are set before each step."""
    groups: list[dict[str, Any]] = field(default_factory=list)
    """Puts each tensor in a group with these options of its own. `lr` is a factor of the rate."""
    missing: list[int] = field(default_factory=list)
    """The steps at which the last tensor gets no gradient."""
    rows: list[list[int]] = field(default_factory=list)
    """Makes the first tensor's gradient sparse: its row indices at each step. A row that is named
    several times has its gradient split equally between them."""
    overflows: list[int] = field(default_factory=list)
    """Turns loss scaling on, and makes the gradient infinite at these steps."""
    resume: str = ""
    """One of `Info.resumes`: before step `resume_step`, save, build anew and restore in that way."""
    resume_at: int = 0
    """The step before which it is resumed, if not a third of the way."""
    tensor_lr: bool = False
    """Gives the learning rate as a tensor, and not as a float."""
    layout: str = ""
    """What is stored transposed, or `channels_last`: the `gradients` alone, the `parameters` with their
    gradients, or those only once they are resumed, so that the restored `state` is laid out otherwise."""
    refill: bool = False
    """Each parameter keeps one gradient tensor, which is zeroed and filled in place."""
    dtypes: list[str] = field(default_factory=list)
    """Each tensor's own dtype, in place of `dtype`."""
    gradient_dtype: str = ""
    """The dtype of the gradients, where it is not their parameters'."""
    complex: bool = False
    """The tensors are complex: the last axis of each shape holds the real and the imaginary part."""
    own_groups: list[dict[str, Any]] = field(default_factory=list)
    """Puts each tensor in a group with these options, which the constructor is given."""
    backward: bool = False
    """Gradients come from the loop's usual calls at their defaults: `zero_grad()`, then `backward()`."""
    closure: bool = False
    """The gradients appear only once the step calls its closure, as under Lightning."""
    constrained: bool = False
    """The first tensor has a constraint, which the optimizer is to apply."""
    call_before: list[str] = field(default_factory=list)
    """One of `Info.methods`, to call once the optimizer is built and before its first step."""
    call_during: list[str] = field(default_factory=list)
    """One of `Info.methods`, to call after step `CALL_STEP`."""
    inner: dict[str, Any] = field(default_factory=dict)
    """For a wrapper, options of the optimizer that it wraps."""
    seed: int = 0
    """Of the random numbers that the target draws."""
    second_fit: int = 0
    """For a callback that sets the rate: the step at which it is used again, in a second `fit`."""
    past_end: bool = False
    """Goes on stepping a scheduler after the end of the run that it states."""
    jump: int = 0
    """Added to the optimizer's step counter after the first step, to reach late behaviour."""
    counts: np.ndarray | None = None
    """For a recipe or a schedule, which step of its run each row is. It is wound over the gaps."""
    period: int = 1
    """The steps between two advances of a recipe's scheduler, where `Info.stepped`."""
    shares: list[float] = field(default_factory=list)
    """With `lr`, the share of it for each tensor of a recipe, whose scheduler goes on setting the rest."""
    compose: str = ""
    """One of `Info.compositions`: combine the schedule with another in that way."""
    watch: bool = False
    """Find out `Trajectory.inner_dtype`."""
    dtype: str = "float32"
    path: str = "default"

    @property
    def steps(self) -> int:
        return len(self.gradients)

    @property
    def resume_step(self) -> int:
        return self.resume_at or self.steps // 3

    @property
    def clock(self) -> list[int]:
        """The step of each row."""
        return list(range(self.steps)) if self.counts is None else self.counts.tolist()

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Fresh tensors from one row of `theta0`, `gradients` or `thetas`."""
        whole = np.array(vector) if self.lanes is None else vector[self.lanes]
        tensors, start = [], 0
        for shape in self.shapes or [[whole.size]]:
            end = start + math.prod(shape)
            tensors.append(whole[start:end].reshape(shape))
            start = end
        return tensors


@dataclass(frozen=True)
class Trajectory:
    """What a scenario produced."""

    theta: np.ndarray
    """θ after each step. For a schedule, the rate of each step, then any momentum that it sets."""
    elements: np.ndarray | None = None
    """With lanes, the element that each column is. One that is left out equals one of its lane's."""
    settings: dict[str, np.ndarray] = field(default_factory=dict)
    """For a recipe, its hyperparameters as the live objects held them: a row a step, a column a tensor."""
    altered: bool = False
    """Whether a step wrote into the gradient that it was given."""
    inner_dtype: str = ""
    """A half-precision type that a step computed in although the parameters are wider."""
    updates: int = 1
    """The most updates that one step made, each with a gradient of its own, as in L-BFGS."""
    reads_loss: bool = False
    """Whether a step asked for the loss as well as its gradient."""


@dataclass(frozen=True)
class Path:
    """One way in which a target executes."""

    name: str
    traced: bool = False
    """Each scenario pays for a compilation, so the path gets the few that cover the most."""
    slow: bool = False
    """Each step is slow, so the long confirmation is left to a compiled sibling."""
    on_request: str = ""
    """The value of `--path` without which it is left out."""
    available: bool = True
    """False where this machine lacks the hardware."""
    trains: bool = True
    """Whether it stands for how people train, and so gets every pair of option values and events."""
    mode: str = ""
    """With `Info.definition`, how it executes, whatever this name of the class calls the path."""
    slow_to_compile: bool = False
    """A scenario may take as long as an import."""


@dataclass(frozen=True)
class Info:
    """What a target offers, read from the installed release."""

    kind: str
    """`optimizer`, `schedule`, or `recipe` for a user's function whose hyperparameters are its own."""
    framework: str
    options: dict[str, Any]
    """Each option's default, or for a recipe its value. Tuples are split, as in `Scenario.options`."""
    paths: list[Path]
    """The first is the one that users get by default."""
    resumes: list[str] = field(default_factory=list)
    """The documented ways to save and restore."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """Python expressions for the options that take an object."""
    compositions: list[str] = field(default_factory=list)
    """The ways in which a schedule can be combined with another."""
    groups: bool = False
    """Whether tensors can have options of their own."""
    rate: str = ""
    """The option that is its learning rate."""
    conventions: list[str] = field(default_factory=list)
    """The adapter's words for what a script must do to build and step it, such as `closure`."""
    stepped: bool = False
    """Whether the training loop advances a recipe's schedule, and may do so by batch or by epoch."""
    extras: list[str] = field(default_factory=list)
    """What a recipe has besides an update rule and a schedule, such as a wrapper or a hook."""
    adaptive: bool = False
    """Whether a recipe's schedule follows a metric, so that only a log can say what its rates were."""
    integers: list[str] = field(default_factory=list)
    """The options that are annotated as whole numbers."""
    events: list[str] = field(default_factory=list)
    """Which of these fields of `Scenario` it can express. A schedule: `tensor_lr`, `second_fit`, `past_end`.
    An optimizer: `tensor_lr`, `layout`, `refill`, `dtypes`, `complex`, `own_groups`, `backward`, `closure`,
    `constrained`, `changes`, `gradient_dtype`."""
    definition: str = ""
    """Where its class is defined, if the framework may offer that under several names."""
    lacks: list[str] = field(default_factory=list)
    """Which of `missing`, `rows` and `overflows` are no part of its framework's optimizers."""
    methods: list[list[str]] = field(default_factory=list)
    """The public methods that a training loop could call: each one's name, and the argument that takes
    parameters or their names, or an empty string."""
    inner: dict[str, Any] = field(default_factory=dict)
    """For a wrapper, the default of each option that `Scenario.inner` can set."""
    ranks: list[int] = field(default_factory=lambda: list(STAND_IN_RANKS))
    """Those of the tensors of a recipe's miniature."""
    peak_rate: float = 0.0
    """The largest learning rate of a recipe whose steps evaluate its schedule in float32."""
    at_peak: bool = False
    """Whether it is a miniature without its recipe's schedule, which is then gated as data."""
