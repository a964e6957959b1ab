"""Finds the model behind an optimizer's tensors, and lists its parameters by their real names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..recipe import Layer, Role, Tensor
from ..watch.heap import LiveObjects

_LAYERS: list[tuple[str, Layer]] = [
    (r"Norm", "norm"),
    (r"Embedding", "embedding"),
    (r"Linear$|^Conv1D$", "linear"),
    (r"Conv(Nd|\dd|Transpose)", "convolution"),
    (r"RNN", "recurrent"),
    (r"Attention", "attention"),
]
"""By the name of a layer's class, or of one of its bases."""
_COMPILED = "_orig_mod."


@dataclass
class Inventory:
    """The parameters, in the models' own order."""

    params: list[Any] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    index: dict[int, int] = field(default_factory=dict)
    """By a parameter's `id`."""

    def indices(self, params: Sequence[Any]) -> list[int]:
        return [self.index[id(param)] for param in params if id(param) in self.index]

    def add(self, param: Any, name: str, layer: Any, trained: set[int] | None) -> None:
        if id(param) in self.index:
            return  # a tied weight goes by its first name
        self.index[id(param)] = len(self.params)
        self.params.append(param)
        is_lazy = isinstance(param, torch.nn.parameter.UninitializedParameter)
        self.tensors.append(
            Tensor(
                name.replace(_COMPILED, ""),
                [] if is_lazy else list(param.shape),
                str(param.dtype).partition(".")[2],
                _layer_kind(type(layer)),
                _role(name),
                "" if layer is None else type(layer).__name__,
                param.requires_grad or id(param) in (trained or ()),  # a GAN freezes each half in turn
                trained is None or id(param) in trained,
            )
        )


def held_by(optimizer: Any) -> list[Any]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def share_groups(optimizer: Any, other: Any) -> bool:
    """Whether the two are the same optimizer, or one wraps the other."""
    return optimizer.param_groups[0] is other.param_groups[0]


def models_of(held: Sequence[Any], live: LiveObjects, trained: Collection[int] = ()) -> list[Any]:
    """Returns the outermost live modules that hold these tensors, or others whose `id` is in `trained`."""
    models = _outermost_modules(live)
    params = {id(model): set(map(id, model.parameters())) for model in models}
    # Of two that hold as many of the wanted tensors, the smaller is taken.
    models.sort(key=lambda model: (len(params[id(model)]), type(model).__name__))
    position = {id(param): index for index, param in enumerate(held)}
    wanted, chosen = {*position, *trained}, []
    while models:
        best = max(models, key=lambda model: len(params[id(model)] & wanted))
        if not params[id(best)] & wanted:
            break
        wanted -= params[id(best)]
        chosen.append(best)

    def first_position(model: Any) -> int:
        return min(position.get(key, len(held)) for key in params[id(model)])

    return sorted(chosen, key=lambda model: (first_position(model), type(model).__name__))


def _outermost_modules(live: LiveObjects) -> list[Any]:
    instances = live.of_classes(lambda kind: issubclass(kind, torch.nn.Module))
    modules = [module for module in instances if "_modules" in vars(module)]
    children = {id(child) for module in modules for child in module._modules.values()}
    roots = [module for module in modules if id(module) not in children]
    layers = {id(root): set(map(id, root._modules.values())) for root in roots}

    def is_slice(root: Any) -> bool:
        """`model[1:]` has only some of the layers, and would hide that the rest are frozen."""
        return type(root) is torch.nn.Sequential and any(
            layers[id(root)] < other for other in layers.values()
        )

    return [root for root in roots if not is_slice(root)]


def take(
    held: Sequence[Any], models: Sequence[Any], variables: Mapping[int, str], trained: set[int] | None = None
) -> Inventory:
    """`variables` has the user's names for objects, by `id`. They tell several models apart."""
    inventory, labels = Inventory(), set()
    for model in models:
        label = variables.get(id(model), type(model).__name__)
        while label in labels:
            label += "'"
        labels.add(label)
        for path, layer in model.named_modules(prefix=label if len(models) > 1 else ""):
            for name, param in layer.named_parameters(prefix=path, recurse=False):
                inventory.add(param, name, layer, trained)
    for number, param in enumerate(param for param in held if id(param) not in inventory.index):
        name = variables.get(id(param), f"unnamed.{number}")
        inventory.add(param, name, None, trained)
    return inventory


def _layer_kind(kind: type) -> Layer:
    names = [base.__name__ for base in kind.__mro__]
    return next((layer for pattern, layer in _LAYERS if any(re.search(pattern, n) for n in names)), "other")


def _role(name: str) -> Role:
    words = set(name.rpartition(".")[2].split("_"))
    if words & {"bias", "beta"}:
        return "bias"
    return "weight" if words & {"weight", "scale", "gamma"} else "other"
