"""Steps an optimizer's real schedulers to the end of the run, and notes each group's options on the way."""

from __future__ import annotations

import array
import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..reading import Curves, plain_items
from ..recipe import Group
from .live_schedulers import step, with_inner
from .schedulers import BASES

Series = Mapping[int, Mapping[str, np.ndarray]]
"""For each group that was followed, the values of each option over the run, by its flat name."""

_BOOKKEEPING = ("params", "param_names", "initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum")
_MOST_GROUPS = 16
"""A scheduler's step costs as much again for each group, so of more than these only some are followed."""
_CAREFUL_STEPS = 16
"""The first steps always go through the scheduler's own `step`."""


@dataclass(frozen=True)
class Pace:
    """A scheduler that is stepped `times` times after `every` so many updates."""

    scheduler: Any
    times: int = 1
    every: int = 1

    def step_after(self, update: int) -> bool:
        """Takes the steps that are due after this update. False once the scheduler has run out."""
        for count in range(update // self.every * self.times, (update + 1) // self.every * self.times):
            if not step(self.scheduler, count):
                return False
        return True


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
class _OptionLog:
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
        self.alike_groups: list[list[int]] = [[index] for index in self.followed]
        """Groups that are scheduled alike but for their base learning rate, in the order of that rate."""
        self.logs: list[_OptionLog] = []
        self.appends: list[tuple[Callable[[Any], None], dict[str, Any], str]] = []
        """`logs`, unpacked for the innermost loop."""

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
        """Begins to follow the learning rate and `options`. `shapes` has how each group moved so far."""
        if len(self.groups) > _MOST_GROUPS:
            self._choose_groups(shapes or [None] * len(self.groups))
        self.rewind()
        wanted = {signatures.rate_option(self.groups[0]), *options}
        wanted |= {getattr(scheduler, "param_group_field", "lr") for scheduler in self.schedulers}
        if "max_momentum" in self.groups[0]:
            wanted |= {"momentum", "betas"}
        self.logs = []
        for index in self.followed:
            group = self.groups[index]
            for option in sorted(wanted & group.keys()):
                if isinstance(group[option], (tuple, list)):
                    self.logs.append(_OptionLog(index, group, option, []))
                elif isinstance(group[option], (int, float, torch.Tensor, np.number)):
                    self.logs.append(_OptionLog(index, group, option, array.array("d")))
        self.appends = [(log.values.append, log.group, log.option) for log in self.logs]

    def _choose_groups(self, shapes: Sequence[Any]) -> None:
        """Follows the lowest and the highest learning rate among groups that are scheduled alike."""
        count = len(self.groups)
        alike: dict[Any, list[int]] = {}
        states = (value for _, state in self.first_states for value in state.values())
        lists = [value for value in states if type(value) is list and len(value) == count]
        bases = [float(group.get("initial_lr", group.get("lr", 0))) for group in self.first_groups]
        for index in sorted(range(count), key=bases.__getitem__):
            functions = tuple(id(values[index]) for values in lists if callable(values[index]))
            alike.setdefault((functions, shapes[index], not bases[index]), []).append(index)
        self.alike_groups = list(alike.values())[: _MOST_GROUPS // 2]
        self.followed = sorted(
            {index for members in self.alike_groups for index in (members[0], members[-1])}
        )

    def note(self) -> None:
        """Notes the options as they are now."""
        for append, group, option in self.appends:
            append(group[option])

    def run(self, steps: int, plan: Sequence[Pace]) -> None:
        """Notes the options of `steps` updates, or of fewer if a scheduler runs out."""
        is_quick = (
            len(plan) == 1 and plan[0].times == plan[0].every == 1 and self._is_plain(plan[0].scheduler)
        )
        for update in range(steps):
            if is_quick and update == _CAREFUL_STEPS:
                self._run_quickly(plan[0].scheduler, steps - update)
                return
            self.note()
            for pace in plan:
                if update < steps - 1 and not pace.step_after(update):
                    return

    def _is_plain(self, scheduler: Any) -> bool:
        kind, base = type(scheduler), BASES[0]
        inherits = all(getattr(kind, n, None) is getattr(base, n, None) for n in ("step", "_update_lr"))
        return (
            inherits
            and "step" not in vars(scheduler)
            and all(type(g["lr"]) in (int, float) for g in self.groups)
        )

    def _run_quickly(self, scheduler: Any, steps: int) -> None:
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

    def series(self, at: Any = slice(None)) -> Series:
        """Returns what was noted, at the updates that `at` indexes."""
        found: dict[int, dict[str, np.ndarray]] = {}
        rate = signatures.rate_option(self.groups[0])
        for log in self.logs:
            values, own = np.array(log.values, float)[at], found.setdefault(log.index, {})
            if values.ndim == 1:
                own["lr" if log.option == rate else log.option] = values
            else:
                own.update({f"{log.option}[{i}]": column for i, column in enumerate(values.T)})
        return found

    def describe(self, members: Sequence[list[int]], series: Series) -> tuple[list[Group], list[Any], int]:
        """The groups, their curves, and the number of groups whose curves are not known."""
        curves = Curves()
        groups = [Group(tensors, dict(options)) for tensors, options in zip(members, self.first_options)]
        for index, own in series.items():
            for option, values in own.items():
                peak, curve = curves.add(values)
                if curve is not None:
                    groups[index].options[option], groups[index].curves[option] = peak, curve
        if not series:
            return groups, curves.curves, 0
        known = set(series)
        for alike in self.alike_groups:
            lowest, between, highest = alike[0], alike[1:-1], alike[-1]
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


def _detached(state: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that stepping does not change."""
    copied = {name: value for name, value in state.items() if name != "params"}
    for name, value in copied.items():
        if isinstance(value, torch.Tensor):
            copied[name] = value.clone()
        elif type(value) in (list, dict):
            copied[name] = copy.copy(value)
    return copied
