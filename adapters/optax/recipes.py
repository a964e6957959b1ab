"""Finds a recipe's hyperparameters in a transformation's closures: optax keeps them nowhere else."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

from ..scenario import Unsupported

Leaf = tuple[str, str]
_SCALINGS = ("step_size_fn", "step_size")
_PLAIN = ("scale", "trace", "add_decayed", "set_to_zero", "identity", "inject", "mask", "partition", "with_")
"""The starts of the names of the stages that only make up an update rule, as do the chains."""


def _cells(function: Any) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def _values(function: Any) -> Any:
    return inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}


def _at(tree: Any, params: Any, leaf: Leaf) -> Any:
    """What a mask or a tree of labels says of one tensor."""
    tree = tree(params) if callable(tree) else tree
    for key in leaf:
        tree = tree[key] if hasattr(tree, "keys") else tree
    return tree


def _links(value: Any) -> list[Any]:
    """The members of a chain, without the names that a named chain gives them; or `value` alone."""
    items = value if type(value) in (tuple, list) else [value]
    return [item[1] if type(item) is tuple and len(item) == 2 else item for item in items]


def _stages(function: Any, params: Any, leaf: Leaf) -> Iterator[Any]:
    """An update function, and those inside it that act on one tensor."""
    values = _values(function)
    if "inner" in values and values.get("mask") is not None and not _at(values["mask"], params, leaf):
        return
    yield function
    if "param_labels" in values:
        values = {"inner": values["transforms"][_at(values["param_labels"], params, leaf)]}
    for name, value in values.items() if "inner_factory" not in values else ():
        if name not in ("init_fns", "mask", "mask_pytree", "step_size_fn"):
            for item in _links(value):
                if inspect.isroutine(update := getattr(item, "update", item)):
                    yield from _stages(update, params, leaf)


def _numbers(function: Any, schedules: Any) -> dict[str, Any]:
    """The numbers that were injected along with `schedules`. Only an `init` function holds them."""
    values = _values(function)
    if values.get("sched_hps") is schedules:
        return values["numeric_hps"]
    found = {}
    for value in values.values():
        for item in _links(list(value.values()) if type(value) is dict else value):
            found.update(_numbers(getattr(item, "init", item), schedules))
    return found


def _injected(transformation: Any, values: Any) -> tuple[Any, dict[str, Any]]:
    """What `inject_hyperparams` builds first, but with 1 for a scheduled rate, and what it is given."""
    given = {k: float(v) for k, v in _numbers(transformation.init, values["sched_hps"]).items()}
    given.update({k: getattr(v, "schedule_fn", v) for k, v in values["sched_hps"].items()})
    first = {k: float(k == "learning_rate" or v(0)) if callable(v) else v for k, v in given.items()}
    return values["inner_factory"](**values["other_hps"], **first), given


@functools.lru_cache(16)
def _rate(*factors: Any) -> Any:
    """Minus the product of the scalings. Tensors with the same ones get the same function."""
    if not any(map(callable, factors)):
        return 0 - math.prod(factors)
    return lambda count: 0 - math.prod(f(count) if callable(f) else f for f in factors)


def hyperparameters(transformation: Any, params: Any, leaf: Leaf) -> dict[str, Any]:
    """One tensor's hyperparameters, each a number or a function of the step."""
    found: dict[str, Any] = {}
    factors = []
    for stage in _stages(transformation.update, params, leaf):
        values = _values(stage)
        if "inner_factory" in values:
            inner, given = _injected(transformation, values)
            found.update(hyperparameters(inner, params, leaf))
            for name, value in given.items():
                if name == "learning_rate" and callable(value):
                    share = found.get("lr", 1.0)
                    found["lr"] = _rate(-1.0, share, value) if share else 0.0
                elif name in found or (callable(value) and name != "weight_decay"):  # it may be masked
                    found[name] = value
        factors += [0.0] * stage.__qualname__.startswith("set_to_zero")
        for name, value in values.items():
            if name in _SCALINGS:
                factors.append(value)
            elif isinstance(value, (bool, int, float)) or (name == "weight_decay" and callable(value)):
                name = "momentum" if name == "decay" and "nesterov" in values else name
                found["lr" if name == "learning_rate" else name] = value
    if factors and ("lr" not in found or 0.0 in factors):
        found["lr"] = _rate(*factors)
    return found


def extras(transformation: Any, params: Any, leaves: list[Leaf]) -> list[str]:
    """The names of optax's own stages that are no part of an update rule, such as clipping."""
    found = []
    for leaf in leaves:
        for stage in _stages(transformation.update, params, leaf):
            name = stage.__qualname__.partition(".")[0]
            if "inner_factory" in _values(stage):
                found += extras(_injected(transformation, _values(stage))[0], params, [leaf])
            is_stage = str(stage.__module__).startswith("optax") and "update" in stage.__name__
            found += [name] * (is_stage and not name.startswith(_PLAIN) and "chain" not in name)
    return sorted(set(found))


def set_rate(transformation: Any, params: Any, rates: dict[Leaf, Any]) -> None:
    """Puts each tensor's rate in the place of its own, in a transformation that is used for one step."""
    for leaf, rate in rates.items():
        stages = [_cells(stage) for stage in _stages(transformation.update, params, leaf)]
        scalings = [(name, cells[name]) for name in _SCALINGS for cells in stages if name in cells]
        factories = [cells["inner_factory"] for cells in stages if "inner_factory" in cells]
        if not scalings and not factories:
            raise Unsupported("its rate cannot be set from outside")
        for index, (name, cell) in enumerate(scalings):
            value = 1.0 if index else -rate
            cell.cell_contents = value if name == "step_size" else lambda _, value=value: value
        for cell in factories if not scalings else ():
            cell.cell_contents = functools.partial(_with_rate, cell.cell_contents, rate)


def _with_rate(factory: Any, rate: Any, /, **options: Any) -> Any:
    return factory(**{**options, "learning_rate": rate})
