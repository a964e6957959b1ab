"""Finds the scheduler objects of a script or factory, describes them, and steps them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch

from ..reading import constants_of, plain_items
from ..recipe import Part
from ..watch.heap import LiveObjects
from .constructors import ConstructorLog
from .inventory import share_groups
from .schedulers import BASES, advance

_SCHEDULER = re.compile(r"Sched|LR|Lr(?![a-z])|Warm[uU]p|Anneal")
_NOT_SETTINGS = ("optimizer", "last_epoch", "verbose", "initialize")
_ENDS = ("total_steps", "T_max", "num_training_steps")
_MOST_INNER = 64
_MOST_FUNCTIONS = 4
"""Of a list such as `lr_lambda`, which has a function for each group."""


def is_scheduler(thing: Any) -> bool:
    """Whether an object or a class is a scheduler, of torch's or of a library's own."""
    kind = thing if isinstance(thing, type) else type(thing)
    if issubclass(kind, BASES):
        return True
    named = any(_SCHEDULER.search(base.__name__) for base in kind.__mro__)
    if not named or not hasattr(kind, "step") or hasattr(kind, "zero_grad"):
        return False
    return isinstance(thing, type) or optimizer_of(thing) is not None


def optimizer_of(scheduler: Any) -> Any:
    """Returns the optimizer, or wrapper of one, that a scheduler holds; otherwise None."""
    for member in getattr(scheduler, "__dict__", {}).values():
        if hasattr(type(member), "zero_grad") and hasattr(member, "param_groups"):
            return member
    return None


def drives(scheduler: Any, optimizer: Any) -> bool:
    """Whether a scheduler sets this optimizer's groups, perhaps through a wrapper."""
    own = optimizer_of(scheduler)
    return own is not None and share_groups(own, optimizer)


def schedulers_of(optimizer: Any, constructors: ConstructorLog, live: LiveObjects) -> list[Any]:
    found = [s for s in live.of_classes(is_scheduler) if is_scheduler(s) and drives(s, optimizer)]
    return sorted(found, key=constructors.order)


def inner(scheduler: Any) -> list[Any]:
    """The schedulers that this one steps."""
    found = []
    for member in getattr(scheduler, "__dict__", {}).values():
        items = member[:_MOST_INNER] if isinstance(member, (list, tuple)) else [member]
        found += [item for item in items if not isinstance(item, type) and is_scheduler(item)]
    return found


def with_inner(schedulers: Sequence[Any]) -> list[Any]:
    return [each for scheduler in schedulers for each in (scheduler, *with_inner(inner(scheduler)))]


def outermost(schedulers: Sequence[Any]) -> list[Any]:
    nested = {id(child) for scheduler in schedulers for child in inner(scheduler)}
    return [scheduler for scheduler in schedulers if id(scheduler) not in nested]


def follows_metric(scheduler: Any) -> bool:
    return any("Plateau" in base.__name__ for base in type(scheduler).__mro__)


def part_of(scheduler: Any, constructors: ConstructorLog) -> Part:
    if function := getattr(scheduler, "function", None):
        return Part(getattr(function, "__name__", type(function).__name__), constants_of(function))
    given = {
        name: value for name, value in constructors.arguments(scheduler).items() if name not in _NOT_SETTINGS
    }
    arguments = plain_items(given)
    if isinstance(floors := given.get("min_lr"), list) and len(set(floors)) == 1:
        arguments["min_lr"] = floors[0]  # it keeps one for each group
    name = type(scheduler).__name__
    for value in given.values():
        for function in value[:_MOST_FUNCTIONS] if isinstance(value, (list, tuple)) else [value]:
            if callable(function) and not isinstance(function, torch.nn.Module):
                arguments = {**constants_of(function), **arguments}
                called = getattr(getattr(function, "func", function), "__name__", "<lambda>")
                name = type(scheduler).__name__ + ("" if called == "<lambda>" else f" of {called}")
    return Part(name, arguments)


def stated_end(scheduler: Any, constructors: ConstructorLog) -> int:
    """The steps after which a scheduler's own arguments say that the run is over; 0 if they do not."""
    if children := inner(scheduler):
        ends = [stated_end(child, constructors) for child in children]
        milestones = getattr(scheduler, "_milestones", None)
        if not milestones or not milestones[-1]:
            return max(ends)
        return milestones[-1] + ends[-1] if ends[-1] else 0  # they run in turn
    if hasattr(scheduler, "get_cycle_length"):
        return int(scheduler.get_cycle_length())
    arguments = {**part_of(scheduler, constructors).arguments, **plain_items(vars(scheduler))}
    names = (*_ENDS, "total_iters") if "power" in arguments else _ENDS
    return next((int(arguments[name]) for name in names if type(arguments.get(name)) in (int, float)), 0)


def step(scheduler: Any, count: int) -> bool:
    """Steps a scheduler for the `count`-th time, from 0, under a metric that never improves."""
    if follows_metric(scheduler):
        names = list(inspect.signature(scheduler.step).parameters)
        if names[0] == "epoch":
            scheduler.step(count + 1, 1.0)
        else:
            scheduler.step(1.0)
    elif hasattr(scheduler, "step_update") and not getattr(scheduler, "t_in_epochs", True):
        scheduler.step_update(count + 1)
    elif count and (isinstance(scheduler, BASES[0]) or hasattr(scheduler, "function")):
        try:
            scheduler.step()
        except (ValueError, ZeroDivisionError):  # it has run out of steps
            return False
    else:
        return advance(scheduler, count)
    return True
