"""Takes a transformation apart into the stages that act on each tensor, and builds it again for a few."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import optax

from ..reading import plain
from .calls import BuilderCall, apply, call_of, identity, is_transformation
from .trees import Tree

RATES = ("learning_rate", "lr", "step_size", "step_size_fn")
"""The arguments by which a stage multiplies the update."""
SEEDS = ("key", "seed", "rng", "random_seed")
_ROUTING = ("chain", "named_chain", "masked", "multi_transform", "partition", "with_extra_args_support")
_FREEZING = ("freeze", "selective_transform")
_MASKS = ("mask", "weight_decay_mask", "trust_ratio_mask", "freeze_mask", "param_labels")
_SWITCHED_OFF = {"trust_ratio_mask": ("trust_coefficient",)}
_SCALARS = {bool, int, float, str}
_DECAYS = ("weight_decay", "weight_decay_rate")
_MARK, _OTHER_MARK = 0.5, 0.25
"""Given to a factory in place of a schedule. The stage arguments that change with them follow it."""


@dataclass(frozen=True)
class ArgumentSource:
    """Where an argument of a stage is set: it is `factor` times this argument of this transformation."""

    owner: Any
    argument: str
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class OptaxStage:
    """One transformation that does work of its own, unlike `chain` or `masked`."""

    name: str
    arguments: dict[str, Any]
    """Numbers, schedules and whatever else it was built with."""
    tensors: frozenset[int]
    transformation: Any
    is_own: bool = False
    """Whether the user or another library wrote it."""
    wraps: bool = False
    """Whether it holds the stages that follow it, as `MultiSteps` does."""
    off: dict[str, frozenset[int]] = field(default_factory=dict)
    """For an argument, the tensors on which a mask switches it off."""
    within: tuple[str, ...] = ()
    """The stages that wrap it."""
    is_routed: bool = False
    """Whether a mask or labels gave it its tensors."""
    by_tensor: dict[str, list[Any]] = field(default_factory=dict)
    """The arguments that are trees, with a plain value for each tensor."""
    injected: dict[str, ArgumentSource] = field(default_factory=dict)
    """The arguments that come from `inject_hyperparams`."""

    def source(self, argument: str) -> ArgumentSource:
        return self.injected.get(argument) or ArgumentSource(identity(self.transformation), argument)

    def arguments_for(self, tensor: int) -> dict[str, Any]:
        """The arguments that a mask or a tree sets for this tensor alone."""
        switched = {name: 0.0 for name, off in self.off.items() if tensor in off and name in self.arguments}
        return {**switched, **{name: values[tensor] for name, values in self.by_tensor.items()}}


def enclosed(transformation: Any) -> dict[str, Any]:
    """What a transformation that optax did not build holds, by name."""
    holder = identity(transformation)
    if not inspect.isfunction(holder):
        return {name.lstrip("_"): value for name, value in getattr(holder, "__dict__", {}).items()}
    return _cell_values(holder)


def _cell_values(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # the cell is empty
            found[name] = cell.cell_contents
    return found


def _inside(value: Any) -> list[Any]:
    """The transformations that an argument is or holds."""
    if is_transformation(value) and not inspect.isclass(value):
        return [value]
    if type(value) in (tuple, list, dict):
        return [each for item in (value.values() if type(value) is dict else value) for each in _inside(item)]
    return []


def name_of(transformation: Any) -> str:
    """Its structure in the user's words, such as `chain(clip_by_global_norm, adamw)`."""
    call = call_of(transformation)
    if call and call.injector:
        factory = call.injector.arguments["inner_factory"]
        return f"{call.name}({getattr(factory, '__name__', 'function')})"
    holder = identity(transformation)
    name = call.name if call else getattr(holder, "__qualname__", type(holder).__name__).split(".")[0]
    inner = _inside(list((call.arguments if call else enclosed(transformation)).values()))
    names = [name_of(each) for each in inner]
    if name in ("multi_transform", "partition"):
        names = list(dict.fromkeys(names))
    return f"{name}({', '.join(names)})" if inner else name


def stages_of(transformation: Any, tree: Tree, tensors: frozenset[int] | None = None) -> Iterator[OptaxStage]:
    """Its stages in the order in which they act. `tensors` are those that a mask or labels left to it."""
    routed = tensors
    tensors = frozenset(range(len(tree))) if tensors is None else tensors
    call = call_of(transformation)
    arguments = call.arguments if call else enclosed(transformation)
    name = call.name if call else name_of(transformation).partition("(")[0]
    marks = {key: tree.marks(arguments[key]) for key in _MASKS if call and arguments.get(key) is not None}

    def where(key: str, test: Callable[[Any], Any]) -> frozenset[int]:
        return frozenset(index for index in tensors or () if test(marks[key][index]))

    if call and call.injector:
        yield from _injected(transformation, call, call.injector, tree, routed)
    elif "param_labels" in marks:
        for label, inner in arguments["transforms"].items():
            yield from stages_of(inner, tree, where("param_labels", functools.partial(operator.eq, label)))
    elif call and name in _FREEZING:
        key = "mask" if name == "freeze" else "freeze_mask"
        yield OptaxStage("set_to_zero", {}, where(key, np.all), transformation, is_routed=True)
        for inner in _inside(arguments.get("optimizer")):
            yield from stages_of(inner, tree, tensors - where(key, np.all))
    else:
        if name == "masked" and marks:
            tensors = routed = where("mask", bool)
        inner = _inside(list(arguments.values()))
        within: tuple[str, ...] = ()
        if not call or name not in _ROUTING:
            within = (name,)
            off = {}
            for key in marks:
                off.update(dict.fromkeys(_SWITCHED_OFF.get(key, _DECAYS), where(key, operator.not_)))
            own = {k: v for k, v in arguments.items() if k not in marks and not _inside(v)}
            trees = {
                k: list(map(plain, jax.tree_util.tree_leaves(v))) for k, v in own.items() if tree.mirrors(v)
            }
            own = {key: value for key, value in own.items() if key not in trees}
            by_tensor = {key: values for key, values in trees.items() if set(map(type, values)) <= _SCALARS}
            stage = OptaxStage(name, own, tensors, transformation, call is None, bool(inner), off)
            yield replace(stage, is_routed=routed is not None, by_tensor=by_tensor)
        for each in inner:
            for stage in stages_of(each, tree, routed):
                yield replace(stage, within=(*within, *stage.within))


class ScaledSchedule:
    """A schedule times a constant."""

    def __init__(self, schedule: Any, factor: float) -> None:
        self.schedule, self.factor = schedule, factor

    def __call__(self, step: Any) -> Any:
        return self.factor * self.schedule(step)


def _injected(
    transformation: Any, call: BuilderCall, injector: BuilderCall, tree: Tree, tensors: frozenset[int] | None
) -> list[OptaxStage]:
    """The stages of `inject_hyperparams`, with each injected schedule in the arguments that it reaches."""
    static = injector.arguments["static_args"]
    followed = {
        name: value
        for name, value in call.arguments.items()
        if name not in ([static] if isinstance(static, str) else static)
        and (callable(value) or (name in RATES and value is not None))
    }

    def built(**changed: float) -> list[OptaxStage]:
        arguments = {**call.arguments, **dict.fromkeys(followed, _MARK), **changed}
        return list(stages_of(apply(injector.arguments["inner_factory"], arguments), tree, tensors))

    stages, sources = built(), {}
    for name in followed:
        for stage, other in zip(stages, built(**{name: _OTHER_MARK})):
            for key, value in stage.arguments.items():
                if type(plain(value)) is float and plain(value) != plain(other.arguments[key]):
                    sources[stage, key] = ArgumentSource(identity(transformation), name, plain(value) / _MARK)
    for (stage, key), source in sources.items():
        value, stage.injected[key] = followed[source.argument], source
        if callable(value):
            stage.arguments[key] = ScaledSchedule(value, source.factor)
        else:
            stage.arguments[key] = plain(value) * source.factor
    return stages


@dataclass(frozen=True)
class Rebuilder:
    """Builds a transformation again for some of the tensors, with masks as the whole tree decided them."""

    tree: Tree
    kept: list[int]
    overrides: Mapping[tuple[Any, str], Any] = field(default_factory=dict)
    """Schedules that replace some arguments, by the `owner` and `argument` of their `ArgumentSource`."""

    def __call__(self, value: Any) -> Any:
        if is_transformation(value) and not inspect.isclass(value):
            return self.transformation(value)
        if self.tree.mirrors(value) and not _inside(value):
            return self.tree.pruned(jax.tree_util.tree_leaves(value), self.kept)
        if type(value) is dict:
            return {key: self(item) for key, item in value.items()}
        return type(value)(map(self, value)) if type(value) in (tuple, list) else value

    def transformation(self, original: Any) -> Any:
        call, owner = call_of(original), identity(original)
        if call is None:
            if not isinstance(original, tuple):
                return original
            return type(original)(*(self.closure(inspect.unwrap(each)) for each in original))
        if call.name == "reduce_on_plateau":
            return optax.identity()  # it is part of the schedule, and needs a metric
        arguments = {}
        for name, value in call.arguments.items():
            if name in _MASKS and value is not None:
                arguments[name] = self.tree.pruned(self.tree.marks(value), self.kept)
            elif name in SEEDS and value is not None:
                arguments[name] = 0 if isinstance(value, int) else jax.random.key(0)
            else:
                arguments[name] = self.argument(owner, name, value, bool(call.injector))
        if call.injector is None:
            return apply(call.function, arguments)
        factory = call.injector.arguments["inner_factory"]

        @functools.wraps(factory)
        def rebuilding(*args: Any, **kwargs: Any) -> Any:
            made = factory(*args, **kwargs)
            return made if _is_optax(factory) else self(made)

        injecting = apply(call.injector.function, {**call.injector.arguments, "inner_factory": rebuilding})
        return apply(injecting, arguments)

    def argument(self, owner: Any, name: str, value: Any, is_injected: bool = False) -> Any:
        schedule = self.overrides.get((owner, name))
        if schedule is None:
            return self(value)
        return schedule if callable(value) or is_injected or name == "learning_rate" else schedule(0)

    def closure(self, original: Any) -> Any:
        """A copy of a function, over rebuilt values."""
        if not inspect.isfunction(original) or not original.__closure__:
            return original
        values = _cell_values(original)
        cells = tuple(
            types.CellType(self(values[name])) if name in values else cell
            for name, cell in zip(original.__code__.co_freevars, original.__closure__)
        )
        copy = types.FunctionType(original.__code__, original.__globals__, None, original.__defaults__, cells)
        copy.__kwdefaults__ = original.__kwdefaults__
        return copy


def _is_optax(function: Any) -> bool:
    return str(getattr(inspect.unwrap(function), "func", function).__module__).startswith("optax.")
