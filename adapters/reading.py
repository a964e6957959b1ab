"""What a framework's watcher and factory reader hand over, and the helpers that they share.

A factory is read by `Adapter.read`. A script is watched by the modules in `watch.session.WATCHERS`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import numbers
import types
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .recipe import FirstUpdates, Recipe

MOST_KINDS = 24
"""The most tensors in a miniature."""
_LONGEST_LIST = 64


class NotATarget(Exception):
    """The user's name does not lead to an optimizer that can be driven. The message says why."""


@dataclass
class Miniature:
    """One optimizer of a recipe over small tensors, for the probes and recordings."""

    target: Any
    """What `Adapter.describe` and `Adapter.start` take. Its `Info.kind` is `recipe`, and its `Info.ranks`
    are those of `tensors`. None if it could not be built, which `Recipe.unread` must then say."""
    tensors: list[int] = field(default_factory=list)
    """The tensor of `Recipe.tensors` that each small one stands for."""
    first_updates: FirstUpdates | None = None
    unscheduled: Any = None
    """`target` at its peak learning rate, if there is such a thing. The gate measures the rule on this one,
    so that a change of the schedule is not also taken for one of the rule."""


@dataclass
class Reading:
    """A recipe, and the means to drive it."""

    recipe: Recipe
    prefix: str
    """The `Framework.prefix` of the adapter that drives the miniatures."""
    miniatures: list[Miniature]
    """One for each of `Recipe.optimizers`."""
    took_part: list[Any] = field(default_factory=list)
    """Classes, functions and objects of the recipe. Their libraries go into `Recipe.versions`."""


class Curves:
    """Collects `Schedule.curves`. Options that differ only by a factor share a curve."""

    def __init__(self) -> None:
        self.curves: list[np.ndarray] = []

    def add(self, values: Any) -> tuple[float, int | None]:
        """The peak of `values`, and the index of their curve, or None if they never change."""
        values = np.asarray(values, float)
        if (values == values[0]).all():
            return float(values[0]), None
        peak = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
        shares = values / peak
        for index, curve in enumerate(self.curves):
            if curve.shape == shares.shape and np.allclose(curve, shares, 1e-9, 0, equal_nan=True):
                return peak, index
        self.curves.append(shares)
        return peak, len(self.curves) - 1


def kind_of(rank: int, options: Mapping[str, Any]) -> Hashable:
    """What sets a tensor's updates apart in kind: its rank, and which options are on. Sizes do not."""
    switches = {
        name: bool(value) if type(value) in (int, float) else value for name, value in options.items()
    }
    return rank, repr(sorted(switches.items()))


def one_of_each(kinds: Mapping[int, Hashable], ranks: Sequence[int]) -> list[int]:
    """The tensors for a miniature: the first of each kind, with a matrix in front if there is one."""
    first: dict[Hashable, int] = {}
    for index, kind in kinds.items():
        first.setdefault(kind, index)
    return sorted(first.values(), key=lambda index: (ranks[index] != 2, -ranks[index]))[:MOST_KINDS]


def plain(value: Any) -> Any:
    """A number, flag, text or short list of those as JSON can hold it. Anything else gives `...`."""
    if value is None or isinstance(value, (bool, str)):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, (list, tuple, range, np.ndarray)) and np.ndim(getattr(value, "shape", ())) == 1:
        if getattr(value, "ndim", 1) == 0:
            return plain(value.item())  # type: ignore[union-attr]
        items = [plain(item) for item in value] if len(value) <= _LONGEST_LIST else [...]
        return ... if any(item is ... for item in items) else items
    if isinstance(value, (set, frozenset)) and all(isinstance(item, numbers.Real) for item in value):
        return plain(sorted(value))
    if not isinstance(value, type) and getattr(value, "shape", None) == () and hasattr(value, "item"):
        return plain(value.item())
    return ...


def plain_items(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that are `plain`."""
    converted = {str(name): plain(value) for name, value in values.items()}
    return {name: value for name, value in converted.items() if value is not ...}


def enclosed_values(function: Any) -> dict[str, Any]:
    """Returns the variables of a function's closure, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            values[name] = cell.cell_contents
    return values


def constants_of(function: Any, depth: int = 3) -> dict[str, Any]:
    """The plain values that a function of the step uses, by name: bound, default, enclosed or global."""
    if isinstance(function, functools.partial):
        return {**constants_of(function.func, depth), **plain_items(function.keywords)}
    if not depth or not callable(function) or isinstance(function, type):
        return {}
    if not isinstance(function, (types.FunctionType, types.MethodType)):
        function = function.__call__
    code = getattr(function, "__code__", None)
    if code is None:
        return {}
    visible = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    visible.update(enclosed_values(function))
    if inspect.ismethod(function):
        visible["self"] = function.__self__
    options = inspect.signature(function).parameters
    visible.update({name: p.default for name, p in options.items() if p.default is not p.empty})
    found = plain_items(visible)
    for name, value in visible.items():
        if isinstance(value, (types.FunctionType, functools.partial)):
            if getattr(value, "__module__", function.__module__) == function.__module__:
                found = {**constants_of(value, depth - 1), **found}
        elif name not in found and not isinstance(value, (types.ModuleType, type)):
            found.update(_used_members(name, value, [*code.co_names, *code.co_consts]))
    return found


def _used_members(name: str, holder: Any, words: Sequence[Any]) -> dict[str, Any]:
    """The plain members of a configuration object that some code mentions, as in `args.warmup`."""
    members = holder if isinstance(holder, Mapping) else getattr(holder, "__dict__", {})
    return plain_items(
        {f"{name}.{word}": members[word] for word in words if type(word) is str and word in members}
    )
