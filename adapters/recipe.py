"""A recipe as plain data: what a factory or a training script sets up, in no framework's terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

import numpy as np

Layer = Literal["linear", "convolution", "embedding", "norm", "attention", "recurrent", "other"]
Role = Literal["weight", "bias", "other"]
"""A norm's scale is its `weight`, and its shift is its `bias`."""

CODE = "digest of its code"
"""The argument of a `Part` whose code could not be followed. An edit of that code changes it."""
DEFAULT_STEPS = 1_000_000
"""How many updates a schedule is followed for where nothing states an end."""


@dataclass(frozen=True)
class Horizon:
    """What the user said of the run with `--steps` and `--steps-per-epoch`. 0 means not given."""

    steps: int = 0
    steps_per_epoch: int = 0


@dataclass(frozen=True)
class Tensor:
    """One parameter of the model."""

    name: str
    """As its owner knows it: `layers.0.bn1.weight`, `dense/kernel`."""
    shape: list[int]
    dtype: str
    layer: Layer = "other"
    role: Role = "other"
    layer_class: str = ""
    """The framework's own word for the layer, such as `BatchNorm2d`, where there is one."""
    trainable: bool = True
    gets_gradient: bool = True
    """False if a script was seen not to compute one, as for a teacher model."""


@dataclass(frozen=True)
class Group:
    """Tensors that one optimizer treats alike. It may be empty."""

    tensors: list[int]
    """Indices of `Recipe.tensors`."""
    options: dict[str, Any]
    """Plain values by the framework's own names, with tuples split as in `betas[0]`. The learning rate
    is always `lr`. An option that follows a curve holds its peak."""
    curves: dict[str, int] = field(default_factory=dict)
    """For each option that changes over the run, an index of `Schedule.curves`."""


@dataclass(frozen=True)
class Part:
    """A scheduler, schedule function, callback, wrapper or averager, with its plain arguments by name."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


Advances = Literal["never", "update", "micro-batch", "epoch"]


@dataclass(frozen=True)
class Schedule:
    """How one optimizer's options change over the run. With no parts and no curves, they do not."""

    parts: list[Part] = field(default_factory=list)
    advances: Advances = "never"
    curves: list[Any] = field(default_factory=list)
    """Arrays of shares of the peak. Item k is in force in update k, from 0, or in epoch k where the
    schedule `advances` by epoch. `reading.Curves` builds them."""
    follows_metric: bool = False
    """Whether it reacts to a metric. The curves then show what it does if the metric never improves."""


ClipKind = Literal["global-norm", "tensor-norm", "value", "other"]


@dataclass(frozen=True)
class Clip:
    """A limit on gradients, wherever it is applied: in the loop, in a hook or in the optimizer."""

    kind: ClipKind
    limit: float
    """0 for `other`, which shrinks huge gradients in some way that fits none of the rest."""
    tensors: list[int] = field(default_factory=list)
    """Indices of `Recipe.tensors`. Empty means all that are trained."""
    order: str = "2"
    """Of the norm: `1`, `2` or `inf`."""
    each_micro_batch: bool = False
    """Whether it is applied while gradients accumulate, and not only to their sum."""


@dataclass(frozen=True)
class Optimizer:
    """One optimizer, with its groups and schedule."""

    name: str
    """Its class or chain: `AdamW`, `chain(clip_by_global_norm, adamw)`."""
    groups: list[Group]
    path: str = "default"
    arguments: dict[str, Any] = field(default_factory=dict)
    """Plain arguments that no group holds."""
    wrappers: list[Part] = field(default_factory=list)
    schedule: Schedule = field(default_factory=Schedule)
    accumulation: int = 1
    """The gradients that go into one update."""
    averages: bool = False
    """Whether they were seen to be divided by their number."""
    shares_backward: bool = False
    """Whether it steps on the same backward pass as the first optimizer, unlike a GAN's second."""
    period: int = 1
    """It steps once in this many updates of the recipe's busiest optimizer."""
    is_stock_chain: bool = False
    """Whether it is put together from the framework's stages alone, as one rule can be in several ways."""


@dataclass(frozen=True)
class Loop:
    """What happens around the updates."""

    clips: list[Clip] = field(default_factory=list)
    gradient_factor: float = 1.0
    """A constant by which gradients are multiplied between the backward pass and the update."""
    loss_scaling: Optional[Part] = None  # noqa: UP045
    averaging: list[Part] = field(default_factory=list)
    """Of the weights. An argument called `decay` is the share of the average that an update keeps."""
    updates: int = 0
    """The length of the run, where the recipe states it."""
    epochs: int = 0
    steps_per_epoch: int = 0
    """In updates. 0 means not known."""
    leftover_batches: int = 0
    """At the end of each epoch, those that do not fill an accumulated update."""


MistakeKind = Literal[
    "left-out",
    "stale-tensors",
    "never-cleared",
    "cleared-early",
    "inherited-gradients",
    "eval-mode",
    "left-in-eval",
    "scheduler-first",
    "clipped-while-scaled",
    "scheduler-never-stepped",
    "optimizer-never-stepped",
    "state-discarded",
    "updates-discarded",
]


@dataclass(frozen=True)
class Mistake:
    """A silent mistake of the loop."""

    kind: MistakeKind
    subject: str = ""
    """The optimizer or scheduler that it concerns."""
    tensors: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Recipe:
    """All that was read. Nothing in it depends on seeds, on the data's values or on the model's."""

    framework: str
    """As `Info.framework`."""
    tensors: list[Tensor]
    optimizers: list[Optimizer]
    loop: Loop = field(default_factory=Loop)
    stand_in: bool = False
    """Whether the tensors are those of the six-tensor stand-in, and not the user's own."""
    selects: bool = False
    """Whether, on the stand-in, the factory picks tensors by name or layer, even if that gave all or none."""
    mistakes: list[Mistake] = field(default_factory=list)
    """`left-out` is added from the groups, so readers need not report it."""
    unread: list[str] = field(default_factory=list)
    """Each part that could not be read, as a phrase that can follow "Not checked:"."""
    later_phases: list[str] = field(default_factory=list)
    """Those of `unread` that stand for code of the script's, so that losing one is a change of training."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the installed libraries that took part, by distribution name."""

    def values(self, optimizer: int, group: int, option: str = "lr") -> np.ndarray:
        """An option over the run, by update or by epoch. One that never changes has a single item."""
        owner = self.optimizers[optimizer]
        held = owner.groups[group]
        if option not in held.curves:
            return np.array([held.options[option]], float)
        return held.options[option] * owner.schedule.curves[held.curves[option]]


@dataclass(frozen=True)
class FirstUpdates:
    """Some elements of a script's real parameters in one optimizer's first updates, from fresh state.

    Each array has a row an update and a column an element.
    """

    before: Any
    gradients: Any
    """As the update rule got them: accumulated, unscaled and clipped."""
    after: Any
    settings: dict[str, Any]
    """The numeric options in force, named as in the miniature's `Info.options`; the learning rate is `lr`."""
    dtype: str = "float32"
