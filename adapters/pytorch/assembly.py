"""Puts what was found of a torch script or factory together as a recipe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..reading import Miniature
from ..recipe import Optimizer, Part, Schedule
from . import miniatures
from .constructors import ConstructorLog
from .inventory import Inventory
from .simulator import ScheduleSimulator, Series


@dataclass
class FollowedSchedule:
    """How an optimizer's options change over the run."""

    schedule: Schedule = field(default_factory=Schedule)
    """Without its curves."""
    series: Series = field(default_factory=dict)
    updates: int = 0
    epochs: int = 0
    steps_per_epoch: int = 0
    unread: list[str] = field(default_factory=list)
    never_stepped: list[str] = field(default_factory=list)


def describe(
    simulator: ScheduleSimulator,
    followed: FollowedSchedule,
    inventory: Inventory,
    constructors: ConstructorLog,
    wrappers: Sequence[Any] = (),
) -> Optimizer:
    """Adds to `followed.unread` what it cannot describe."""
    real, name = simulator.optimizer, type(simulator.optimizer).__name__
    members = [inventory.indices(group["params"]) for group in simulator.groups]
    groups, curves, unknown = simulator.describe(members, followed.series)
    if unknown:
        followed.unread.append(
            f"how the learning rate changes in {unknown:,} of {name}'s {len(groups):,} groups"
        )
    options = simulator.first_options[0]
    in_groups = {key.partition("[")[0] for key in options} | set(simulator.first_groups[0])
    construction = constructors.of(real)
    arguments = {
        k: v for k, v in constructors.plain_arguments(real).items() if k not in in_groups and v != []
    }
    wrapped = [
        v
        for v in (construction.arguments.values() if construction else ())
        if isinstance(v, torch.optim.Optimizer)
    ]
    for wrapper in wrappers:
        followed.unread.append(f"what {type(wrapper).__name__} does around {name}, apart from its arguments")
    return Optimizer(
        name + "".join(f"({type(inner).__name__})" for inner in wrapped),
        groups,
        next((path for path in ("fused", "foreach") if options.get(path)), "default"),
        arguments,
        [Part(type(wrapper).__name__, constructors.plain_arguments(wrapper)) for wrapper in wrappers],
        replace(followed.schedule, curves=curves),
    )


def miniature(
    simulator: ScheduleSimulator,
    read: Optimizer,
    inventory: Inventory,
    constructors: ConstructorLog,
    unread: list[str],
) -> Miniature:
    """If none can be built, `unread` gains the reason."""
    chosen = miniatures.choose(read, inventory.tensors)
    if not chosen:
        unread.append(f"the update rule of {read.name}, which trains no tensor")
        return Miniature(None)
    small = miniatures.build(
        simulator.optimizer, read, simulator.first_groups, chosen, inventory.params, constructors
    )
    try:
        _try_a_step(small.unscheduled)
    except Exception as error:
        unread.append(f"the update rule of {read.name}, which raises {type(error).__name__} on small tensors")
        return Miniature(None)
    return small


def _try_a_step(small: miniatures.MiniatureFactory) -> None:
    shapes = [[2 if axis < 2 else 1 for axis in range(rank)] for rank in small.ranks]
    params = [torch.nn.Parameter(torch.ones(shape)) for shape in shapes]
    optimizer: Any = small.function(params)
    if hasattr(optimizer, "train"):  # a schedule-free optimizer steps only in that mode
        optimizer.train()
    for param in params:
        param.grad = torch.ones_like(param)
    if isinstance(optimizer, torch.optim.SparseAdam):
        for param in params:
            param.grad = param.grad.to_sparse()
    try:
        optimizer.step()
    except TypeError:  # it needs a closure
        optimizer.step(lambda: torch.ones(()))


def user_hooks(optimizer: Any, ours: Sequence[Any] = ()) -> list[Any]:
    """The step hooks on an optimizer. A miniature does not have them."""
    tables = [getattr(optimizer, f"_optimizer_step_{when}_hooks", {}) for when in ("pre", "post")]
    return [hook for table in tables for hook in table.values() if hook not in ours]
