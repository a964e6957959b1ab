"""Builds a recipe's optimizer again over small tensors: the same class, arguments and groups."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import signatures
from ..base import Factory
from ..reading import MOST_KINDS, Miniature, kind_of, one_of_each
from ..recipe import Optimizer, Tensor
from .constructors import ConstructorLog
from .schedulers import BASES

_ONLY_ON_A_GPU = {"capturable": False}


@dataclass(frozen=True)
class MiniatureFactory(Factory):
    """A factory that takes bare tensors of these ranks, and no model."""

    ranks: tuple[int, ...] = ()


class ReplayScheduler(BASES[0]):  # type: ignore[misc,valid-type]
    """Sets what the recipe's real schedule was seen to set. Past the end, the last values hold."""

    def __init__(self, optimizer: Any, tables: Sequence[Mapping[str, tuple[float, Any]]]) -> None:
        self.tables = tables
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        for group, table in zip(self.optimizer.param_groups, self.tables):
            for option, (peak, curve) in table.items():
                value = peak * float(curve[min(self.last_epoch, len(curve) - 1)])
                group.update({option: value} if option == "lr" else signatures.join({option: value}, group))
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last_epoch = state["last_epoch"]


def choose(optimizer: Optimizer, tensors: Sequence[Tensor]) -> list[int]:
    """One tensor for each rank and set of options or, if those are many, for each kind."""
    ranks = [len(tensor.shape) for tensor in tensors]
    places = sorted(
        (i, g) for g, group in enumerate(optimizer.groups) for i in group.tensors if tensors[i].trainable
    )
    options = [{k: v for k, v in group.options.items() if "name" not in k} for group in optimizer.groups]
    treatments = [repr((sorted(own.items()), group.curves)) for own, group in zip(options, optimizer.groups)]
    kinds: dict[int, Any] = {index: (ranks[index], treatments[group]) for index, group in places}
    if len(set(kinds.values())) > MOST_KINDS:
        kinds = {index: kind_of(ranks[index], options[group]) for index, group in places}
    return one_of_each(kinds, ranks)


def build(
    real: Any,
    read: Optimizer,
    first_groups: Sequence[Mapping[str, Any]],
    chosen: Sequence[int],
    params: Sequence[Any],
    constructors: ConstructorLog,
) -> Miniature:
    """The miniature of `real`, which has been `read`. `chosen` are indices of the recipe's `params`."""
    members = {
        index: [slot for slot, tensor in enumerate(chosen) if tensor in group.tensors]
        for index, group in enumerate(read.groups)
    }
    members = {index: slots for index, slots in members.items() if slots}
    tables = [
        {
            option: (group.options[option], read.schedule.curves[curve])
            for option, curve in group.curves.items()
        }
        for group in (read.groups[index] for index in members)
    ]
    settings = [_settings(first_groups[index], table) for index, table in zip(members, tables)]
    slots = {id(params[tensor]): slot for slot, tensor in enumerate(chosen)}

    def unscheduled(parameters: list[Any]) -> Any:
        groups = [
            {**copy.deepcopy(own), "params": [parameters[slot] for slot in held]}
            for own, held in zip(settings, members.values())
        ]
        optimizer = _construct(
            real, groups, {key: parameters[slot] for key, slot in slots.items()}, constructors
        )
        if len(optimizer.param_groups) == len(settings):  # some constructors overwrite what a group says
            for group, own in zip(optimizer.param_groups, settings):
                group.update(copy.deepcopy(own))
        return optimizer

    def scheduled(parameters: list[Any]) -> tuple[Any, Any]:
        optimizer = unscheduled(parameters)
        return optimizer, ReplayScheduler(optimizer, tables) if any(tables) else None

    ranks = tuple(params[tensor].ndim for tensor in chosen)
    return Miniature(
        MiniatureFactory(scheduled, ranks), list(chosen), unscheduled=MiniatureFactory(unscheduled, ranks)
    )


def _settings(group: Mapping[str, Any], table: Mapping[str, tuple[float, Any]]) -> dict[str, Any]:
    own = {name: value for name, value in group.items() if name not in ("param_names", "initial_lr")}
    own = {name: value.cpu() if isinstance(value, torch.Tensor) else value for name, value in own.items()}
    own.update({name: value for name, value in _ONLY_ON_A_GPU.items() if name in own})
    if "lr" in table or isinstance(own.get("lr"), torch.Tensor):
        own["lr"] = table["lr"][0] if "lr" in table else float(own["lr"])
    return own


def _construct(
    real: Any, groups: list[dict[str, Any]], small: Mapping[int, Any], constructors: ConstructorLog
) -> Any:
    """Builds `real` again over `groups`. `small` has the stand-in for each real tensor, by its `id`."""

    def shrunk(value: Any) -> Any:
        if isinstance(value, torch.optim.Optimizer):
            return _construct(value, groups, small, constructors)
        if isinstance(value, (list, tuple)) and value and isinstance(value[0], torch.nn.Parameter):
            return [small[id(item)] for item in value if id(item) in small]
        return value

    construction = constructors.of(real)
    if construction and construction.arguments:
        arguments = {name: shrunk(value) for name, value in construction.arguments.items()}
    else:
        accepted = signatures.options(type(real), skip=1)
        known = {k: v for k, v in real.defaults.items() if k in accepted or f"{k}[0]" in accepted}
        arguments = {"params": [], **known}
    arguments.update({name: value for name, value in _ONLY_ON_A_GPU.items() if name in arguments})
    takes = list(inspect.signature(type(real).__init__).parameters)[1]
    first = next((name for name in ("params", takes) if name in arguments), next(iter(arguments)))
    if isinstance(arguments[first], torch.optim.Optimizer):
        return type(real)(**arguments)
    del arguments[first]

    def call(value: Any) -> Any:
        is_named = construction is not None and bool(construction.arguments) and first != takes
        return type(real)(**{first: value}, **arguments) if is_named else type(real)(value, **arguments)

    try:
        return call(groups)
    except Exception:  # it may take only a flat list, and make its groups itself
        return call([param for group in groups for param in group["params"]])
