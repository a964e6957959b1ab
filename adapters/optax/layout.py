"""Sorts the tensors of a transformation into optimizers and groups, by the stages that act on them."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..reading import constants_of, kind_of, one_of_each, plain
from ..recipe import ClipKind
from .calls import call_of
from .stages import RATES, SEEDS, OptaxStage, ScaledSchedule, stages_of
from .trees import Tree

CLIPS: dict[str, ClipKind] = {"clip_by_global_norm": "global-norm", "clip": "value"}
_SCALINGS = ("scale", "scale_by_schedule", "scale_by_learning_rate")
_NO_RULE = (*CLIPS, *_SCALINGS, "add_decayed_weights", "identity", "zero_nans", "reduce_on_plateau")
_NAMED_BY_STAGE = (*_SCALINGS, "ema", "add_noise")
"""Their arguments would be taken for the rule's own: the `decay` of `ema` is not that of RMSprop."""
_ZERO_IF_ABSENT = ("weight_decay", "momentum")
"""A group that lacks one of these, where another group has it, has it at 0."""


@dataclass(frozen=True)
class Factor:
    """A number or a schedule by which a stage multiplies the update."""

    stage: OptaxStage
    argument: str

    @property
    def value(self) -> Any:
        return self.stage.arguments[self.argument]

    @property
    def sign(self) -> int:
        """A learning rate is negated, and a step size is not."""
        negates = self.argument in ("learning_rate", "lr") and self.stage.arguments.get("flip_sign", True)
        return -1 if negates else 1


@dataclass
class TensorGroup:
    """Tensors on which the same stages act in the same way."""

    tensors: list[int]
    rule: tuple[str, ...]
    options: dict[str, Any]
    """Plain values and schedules, without the learning rate."""
    factors: list[Factor]
    clips: list[OptaxStage] = field(default_factory=list)
    """Those that act on the gradient, ahead of the rule."""

    @property
    def constant(self) -> float:
        """The learning rate is this times the schedules among `factors`."""
        signs = math.prod(factor.sign for factor in self.factors)
        product = math.prod(float(factor.value) for factor in self.factors if not callable(factor.value))
        return -signs * product + 0.0  # never -0.0

    @property
    def injected_rate(self) -> float:
        """The number that `inject_hyperparams` was given as the rate, and that a loop may replace; or 0."""
        for factor in self.factors:
            source = factor.stage.injected.get(factor.argument)
            if source and not callable(factor.value):
                return float(factor.value) / source.factor
        return 0.0


class Layout:
    """What a transformation does with each tensor of a tree."""

    def __init__(self, transformation: Any, tree: Tree) -> None:
        self.transformation, self.tree = transformation, tree
        self.stages = list(stages_of(transformation, tree))
        self.frozen = {
            index for stage in self.stages if stage.name == "set_to_zero" for index in stage.tensors
        }
        alike: dict[Any, list[int]] = {}
        for index in sorted(set(range(len(tree))) - self.frozen):
            acting = [stage for stage in self.stages if index in stage.tensors]
            switches = repr([stage.arguments_for(index) for stage in acting])
            alike.setdefault((tuple(acting), switches), []).append(index)
        groups = [_members(list(acting), tensors) for (acting, _), tensors in alike.items()]
        unused = [stage for stage in self.stages if not stage.tensors and stage.name != "set_to_zero"]
        self.optimizers: list[list[TensorGroup]] = [
            [group for group in groups if group.rule == rule]
            for rule in dict.fromkeys(g.rule for g in groups)
        ]
        for members in self.optimizers:
            for name in _ZERO_IF_ABSENT:
                if any(name in group.options for group in members):
                    for group in members:
                        group.options.setdefault(name, 0.0)
        if self.optimizers:
            self.optimizers[0] += [_members([stage], []) for stage in unused]

    @property
    def multi_steps(self) -> OptaxStage | None:
        return next((stage for stage in self.stages if stage.name == "MultiSteps"), None)

    @property
    def accumulation(self) -> int:
        """The calls that make the first update."""
        steps = self.multi_steps.arguments["every_k_schedule"] if self.multi_steps else 1
        return int(steps(np.int32(0)) if callable(steps) else steps)

    @property
    def averages(self) -> bool:
        return bool(self.multi_steps and self.multi_steps.arguments["use_grad_mean"])

    @property
    def selects(self) -> bool:
        """Whether a mask or labels pick tensors out."""
        return any(stage.off or stage.is_routed for stage in self.stages)

    @property
    def only_averages(self) -> bool:
        """Whether it is no optimizer, but `optax.ema` run over the weights."""
        return [stage.name for stage in self.stages] == ["ema"]

    def kept(self, members: list[TensorGroup]) -> list[int]:
        """The tensors for one optimizer's miniature."""
        ranks = [blank.ndim for blank in self.tree.blanks]
        by_group = {i: (n, ranks[i]) for n, group in enumerate(members) for i in group.tensors}
        kept = one_of_each(by_group, ranks)
        if len(kept) == len(set(by_group.values())):
            return kept
        return one_of_each({i: kind_of(ranks[i], g.options) for g in members for i in g.tensors}, ranks)


def _members(stages: list[OptaxStage], tensors: list[int]) -> TensorGroup:
    """`stages` are all that act on these tensors."""
    acting = [stage for stage in stages if not stage.wraps and stage.name != "reduce_on_plateau"]
    rule = [stage for stage in acting if stage.name not in _NO_RULE]
    start = acting.index(rule[0]) if rule else len(acting)
    clips = [stage for stage in acting[:start] if stage.name in CLIPS]
    factors = [
        Factor(stage, name) for stage in acting for name in RATES if _is_factor(stage.arguments.get(name))
    ]
    whole = [f.stage for f in factors if f.stage.name not in _SCALINGS]
    if whole:  # what scales the gradient on its way into a whole optimizer is no learning rate
        factors = [f for f in factors if acting.index(f.stage) >= acting.index(whole[0])]
    options: dict[str, Any] = {}
    for stage in acting:
        arguments = {**stage.arguments, **stage.arguments_for(tensors[0])} if tensors else stage.arguments
        for name, value in arguments.items():
            if stage.name in CLIPS or Factor(stage, name) in factors or name in (*SEEDS, "flip_sign"):
                continue
            name = "momentum" if (stage.name, name) == ("trace", "decay") else name
            if name in options or stage.name in _NAMED_BY_STAGE:
                name = f"{stage.name}.{name}"
            options.update({name: value} if is_schedule(name, value) else flattened(name, value))
    return TensorGroup(tensors, tuple(stage.name for stage in rule), options, factors, clips)


def _is_factor(value: Any) -> bool:
    return callable(value) or type(plain(value)) in (int, float)


def is_schedule(name: str, value: Any) -> bool:
    return callable(value) and (
        isinstance(value, ScaledSchedule) or call_of(value) is not None or name in (*RATES, "weight_decay")
    )


def flattened(name: str, value: Any) -> dict[str, Any]:
    """An argument as plain values. One that holds several gives each its own name."""
    if type(value) is tuple and plain(value) is not ...:
        return {f"{name}[{index}]": item for index, item in enumerate(plain(value))}
    if plain(value) is not ...:
        return {name: plain(value)}
    if isinstance(value, np.dtype) or (inspect.isclass(value) and "dtype" in name):
        return {name: np.dtype(value).name}
    if type(value) is dict and value and all(type(plain(key)) is int for key in value):
        return {
            **flattened(f"{name}.keys", list(value)),
            **flattened(f"{name}.values", list(value.values())),
        }
    if type(value) in (dict, list, tuple):
        items = value.items() if type(value) is dict else enumerate(value)
        return {k: v for key, item in items for k, v in flattened(f"{name}[{key}]", item).items()}
    if callable(value) and call_of(value) is None and not str(value.__module__).startswith(("optax", "jax")):
        return {f"{name}.{key}": item for key, item in constants_of(value).items()}
    return {}
