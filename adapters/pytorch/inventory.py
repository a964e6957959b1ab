"""Finds the model behind an optimizer's tensors, and lists its parameters by their real names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..recipe import Layer, Role, Tensor
from .constructors import live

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
    models: list[Any] = field(default_factory=list)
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


def models_of(held: Sequence[Any], trained: set[int] | None = None) -> list[Any]:
    """The outermost live modules that hold these tensors, or others whose `id` is in `trained`."""
    modules = [m for m in live(lambda kind: issubclass(kind, torch.nn.Module)) if "_modules" in vars(m)]
    children = {id(child) for module in modules for child in module._modules.values()}
    roots = [(m, {id(p) for p in m.parameters()}) for m in modules if id(m) not in children]
    # A slice such as `model[1:]` has only some of the layers, and would hide that the rest are frozen.
    layers = {id(m): set(map(id, m._modules.values())) for m, _ in roots}
    roots = [
        (m, own)
        for m, own in roots
        if type(m) is not torch.nn.Sequential or not any(layers[id(m)] < other for other in layers.values())
    ]
    roots.sort(key=lambda root: (len(root[1]), type(root[0]).__name__))
    position = {id(param): index for index, param in enumerate(held)}
    wanted, chosen = set(position) | (trained or set()), []
    while roots:
        module, own = max(roots, key=lambda root: len(root[1] & wanted))
        if not own & wanted:
            break
        wanted -= own
        first = min((position[key] for key in own if key in position), default=len(held))
        chosen.append(((first, type(module).__name__), module))
    return [module for _, module in sorted(chosen, key=lambda pair: pair[0])]


def take(
    held: Sequence[Any], models: Sequence[Any], variables: Mapping[int, str], trained: set[int] | None = None
) -> Inventory:
    """`variables` has the user's names for objects, by `id`. They tell several models apart."""
    inventory, labels = Inventory(models=list(models)), set()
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
