"""Finds an optimizer's schedulers, and winds them, or the loop that steps them, to the end of the run."""

from __future__ import annotations

import array
import copy
import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..reading import Curves, constants_of, plain_items
from ..recipe import Group, Part
from .constructors import ConstructorLog, live
from .schedulers import BASES, advance

_SCHEDULER = re.compile(r"Sched|LR|Lr(?![a-z])|Warm[uU]p|Anneal")
_NOT_SETTINGS = ("optimizer", "last_epoch", "verbose", "initialize")
_BOOKKEEPING = ("params", "param_names", "initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum")
_ENDS = ("total_steps", "T_max", "num_training_steps")
_MOST_GROUPS = 16
"""A scheduler's step costs as much again for each group, so of more than these only some are followed."""
_CAREFUL_STEPS = 16


def is_scheduler(thing: Any) -> bool:
    """Of an object or a class."""
    kind = thing if isinstance(thing, type) else type(thing)
    if issubclass(kind, BASES):
        return True
    named = any(_SCHEDULER.search(base.__name__) for base in kind.__mro__)
    if not named or not hasattr(kind, "step") or hasattr(kind, "zero_grad"):
        return False
    return isinstance(thing, type) or optimizer_of(thing) is not None


def optimizer_of(scheduler: Any) -> Any:
    members = getattr(scheduler, "__dict__", {}).values()
    return next(
        (
            member
            for member in members
            if hasattr(type(member), "zero_grad") and hasattr(member, "param_groups")
        ),
        None,
    )


def drives(scheduler: Any, optimizer: Any) -> bool:
    """Whether a scheduler sets this optimizer's groups, perhaps through a wrapper."""
    own = optimizer_of(scheduler)
    return own is not None and own.param_groups[0] is optimizer.param_groups[0]


def schedulers_of(optimizer: Any, constructors: ConstructorLog) -> list[Any]:
    found = [s for s in live(is_scheduler) if is_scheduler(s) and drives(s, optimizer)]
    return sorted(found, key=constructors.order)


def inner(scheduler: Any) -> list[Any]:
    """The schedulers that this one steps."""
    members = [
        m if isinstance(m, (list, tuple)) else [m] for m in getattr(scheduler, "__dict__", {}).values()
    ]
    return [
        item for items in members for item in items[:64] if not isinstance(item, type) and is_scheduler(item)
    ]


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
        for function in value[:4] if isinstance(value, (list, tuple)) else [value]:
            if callable(function) and not isinstance(function, torch.nn.Module):
                arguments = {**constants_of(function), **arguments}
                called = getattr(getattr(function, "func", function), "__name__", "<lambda>")
                name = type(scheduler).__name__ + ("" if called == "<lambda>" else f" of {called}")
    return Part(name, arguments)


def stated_end(scheduler: Any, constructors: ConstructorLog) -> int:
    """The steps after which a scheduler's own arguments say that the run is over; 0 if they do not."""
    if children := inner(scheduler):
        ends = [stated_end(child, constructors) for child in children]
        start = [0, *getattr(scheduler, "_milestones", [])][-1]
        return start + ends[-1] if start and ends[-1] else 0 if start else max(ends)
    if hasattr(scheduler, "get_cycle_length"):
        return int(scheduler.get_cycle_length())
    arguments = {**part_of(scheduler, constructors).arguments, **plain_items(vars(scheduler))}
    names = (*_ENDS, "total_iters") if "power" in arguments else _ENDS
    return next((int(arguments[name]) for name in names if type(arguments.get(name)) in (int, float)), 0)


def options_of(group: Mapping[str, Any], optimizer: Any) -> dict[str, Any]:
    """A group's plain options, as `Group.options` holds them."""
    own = {k: v for k, v in group.items() if k not in _BOOKKEEPING or k in optimizer.defaults}
    rate = signatures.rate_option(own)
    if not rate:  # a hand-written optimizer may keep its options as attributes
        own = {**{k: v for k, v in vars(optimizer).items() if not k.startswith("_")}, **own}
        rate = signatures.rate_option(own)
    flat = signatures.flatten({k: v for k, v in plain_items(own).items() if v != []})
    return {"lr" if name == rate else name: value for name, value in flat.items()}


@dataclass
class _Cell:
    """One option of one group, over the run."""

    index: int
    group: dict[str, Any]
    option: str
    values: Any


class ScheduleSimulator:
    """An optimizer's groups and schedulers. `rewind` puts them back as they are when it is made."""

    def __init__(self, optimizer: Any, schedulers: Sequence[Any]) -> None:
        self.optimizer, self.schedulers = optimizer, list(schedulers)
        self.groups = list(optimizer.param_groups)
        self.first_options = [options_of(group, optimizer) for group in self.groups]
        self.first_groups = [_detached(group) for group in self.groups]
        self.first_states = [(s, _detached(vars(s))) for s in with_inner(self.schedulers)]
        self.followed = list(range(len(self.groups)))
        self.likes: list[list[int]] = [[index] for index in self.followed]
        """Groups that are scheduled alike but for their base rate, by that rate."""
        self.cells: list[_Cell] = []

    def rewind(self) -> None:
        for index in self.followed:
            self.groups[index].update(_detached(self.first_groups[index]))
        count = len(self.groups)
        for scheduler, state in self.first_states:
            fresh = _detached(state)
            for name, value in fresh.items():
                if type(value) in (list, tuple) and len(value) == count > _MOST_GROUPS:
                    fresh[name] = [value[index] for index in self.followed]
            vars(scheduler).update(fresh)
        self.optimizer.param_groups[:] = [self.groups[index] for index in self.followed]

    def release(self) -> None:
        """Gives the optimizer all of its groups again."""
        self.followed = list(range(len(self.groups)))
        self.rewind()

    def start(self, options: Collection[str] = (), shapes: Sequence[Any] = ()) -> None:
        """Begins to follow the rate and `options`. `shapes` may tell how each group has moved so far."""
        if len(self.groups) > _MOST_GROUPS:
            self._choose_groups(shapes or [None] * len(self.groups))
        self.rewind()
        wanted = {signatures.rate_option(self.groups[0]), *options}
        wanted |= {getattr(scheduler, "param_group_field", "lr") for scheduler in self.schedulers}
        if "max_momentum" in self.groups[0]:
            wanted |= {"momentum", "betas"}
        self.cells = [
            _Cell(index, group, option, [] if isinstance(group[option], (tuple, list)) else array.array("d"))
            for index in self.followed
            for group in [self.groups[index]]
            for option in sorted(wanted & group.keys())
            if isinstance(group[option], (int, float, tuple, list, torch.Tensor, np.number))
        ]
        self.appends = [(cell.values.append, cell.group, cell.option) for cell in self.cells]

    def _choose_groups(self, shapes: Sequence[Any]) -> None:
        """Follows the lowest and the highest rate among groups that are scheduled alike."""
        count, likes = len(self.groups), dict[Any, list[int]]()
        states = (value for _, state in self.first_states for value in state.values())
        lists = [value for value in states if type(value) is list and len(value) == count]
        bases = [float(group.get("initial_lr", group.get("lr", 0))) for group in self.first_groups]
        for index in sorted(range(count), key=bases.__getitem__):
            functions = tuple(id(values[index]) for values in lists if callable(values[index]))
            likes.setdefault((functions, shapes[index], not bases[index]), []).append(index)
        self.likes = list(likes.values())[: _MOST_GROUPS // 2]
        self.followed = sorted({index for members in self.likes for index in (members[0], members[-1])})

    def note(self) -> None:
        for append, group, option in self.appends:
            append(group[option])

    def wind(self, steps: int, plan: Sequence[tuple[Any, int, int]]) -> None:
        """Notes `steps` values. In `plan`, a scheduler is stepped some times after every so many of them."""
        (scheduler, times, period), *others = plan or [(None, 0, 1)]
        quick = not others and times == period == 1 and self._is_plain(scheduler)
        for k in range(min(steps, _CAREFUL_STEPS) if quick else steps):
            self.note()
            for scheduler, times, period in plan if k < steps - 1 or quick else ():
                for n in range(k // period * times, (k + 1) // period * times):
                    if not step(scheduler, n):
                        return
        if quick:
            self._wind_quickly(scheduler, steps - _CAREFUL_STEPS)

    def _is_plain(self, scheduler: Any) -> bool:
        kind, base = type(scheduler), BASES[0]
        inherits = all(getattr(kind, n, None) is getattr(base, n, None) for n in ("step", "_update_lr"))
        return (
            inherits
            and "step" not in vars(scheduler)
            and all(type(g["lr"]) in (int, float) for g in self.groups)
        )

    def _wind_quickly(self, scheduler: Any, steps: int) -> None:
        """As torch's own `step`, without the bookkeeping that takes most of its time."""
        scheduler._get_lr_called_within_step = True
        get_lr, groups, appends = scheduler.get_lr, self.optimizer.param_groups, self.appends
        for _ in range(steps):
            for append, group, option in appends:
                append(group[option])
            scheduler.last_epoch += 1
            scheduler._step_count += 1
            try:
                for group, rate in zip(groups, get_lr()):
                    group["lr"] = rate
            except (ValueError, ZeroDivisionError):  # it has run out of steps
                return

    def series(self, at: Any = slice(None)) -> dict[int, dict[str, np.ndarray]]:
        """For each group that was followed, the values noted of each option, by its flat name."""
        found: dict[int, dict[str, np.ndarray]] = {}
        rate = signatures.rate_option(self.groups[0])
        for cell in self.cells:
            values, own = np.array(cell.values, float)[at], found.setdefault(cell.index, {})
            if values.ndim == 1:
                own["lr" if cell.option == rate else cell.option] = values
            else:
                own.update({f"{cell.option}[{i}]": column for i, column in enumerate(values.T)})
        return found

    def describe(
        self, members: Sequence[list[int]], series: Mapping[int, Mapping[str, np.ndarray]]
    ) -> tuple[list[Group], list[Any], int]:
        """The groups, their curves, and the number of groups whose curves are not known."""
        curves = Curves()
        groups = [Group(tensors, dict(options)) for tensors, options in zip(members, self.first_options)]
        for index, own in series.items():
            for option, values in own.items():
                peak, curve = curves.add(values)
                if curve is not None:
                    groups[index].options[option], groups[index].curves[option] = peak, curve
        known = set(series) if series else set(range(len(groups)))
        for lowest, *between, highest in (members for members in self.likes if len(members) > 2 and series):
            if groups[lowest].curves == groups[highest].curves:
                known.update(between)
                for index in between:
                    self._scale(groups, index, highest)
        return groups, curves.curves, len(groups) - len(known)

    def _scale(self, groups: list[Group], index: int, model: int) -> None:
        """Gives a group the curves of `model`, at its own base rate."""
        groups[index].curves.update(groups[model].curves)
        for option in groups[model].curves:
            own, other = (self.first_options[i][option] for i in (index, model))
            if not other:  # under a warm-up from zero
                own, other = (float(self.first_groups[i].get("initial_lr", 1)) for i in (index, model))
            groups[index].options[option] = groups[model].options[option] * own / (other or 1)


def step(scheduler: Any, count: int) -> bool:
    """Steps a scheduler for the `count`-th time, from 0, under a metric that never improves."""
    if follows_metric(scheduler):
        names = list(inspect.signature(scheduler.step).parameters)
        scheduler.step(*([count + 1] if names[0] == "epoch" else []), 1.0)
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


def _detached(state: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that stepping does not change."""
    return {
        name: value.clone()
        if isinstance(value, torch.Tensor)
        else copy.copy(value)
        if type(value) in (list, dict)
        else value
        for name, value in state.items()
        if name != "params"
    }
