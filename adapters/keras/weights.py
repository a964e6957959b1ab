"""Finds the models that hold an optimizer's variables, and names each weight as its owner would."""

from __future__ import annotations

import collections
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..recipe import Layer, Role, Tensor

_KINDS: list[tuple[Layer, tuple[str, ...]]] = [
    ("norm", ("Normalization", "Norm")),
    ("embedding", ("Embedding",)),
    ("convolution", ("Conv",)),
    ("recurrent", ("Cell", "RNN", "LSTM", "GRU")),
    ("attention", ("Attention",)),
    ("linear", ("Dense",)),
]
_ATTENTION = ("MultiHeadAttention", "GroupedQueryAttention")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(["kernel", "recurrent_kernel", "depthwise_kernel", "pointwise_kernel"], "weight"),
    **dict.fromkeys(["gamma", "scale", "embeddings"], "weight"),
    **dict.fromkeys(["bias", "beta"], "bias"),
}


@dataclass(frozen=True)
class ModelWeight:
    """A variable, with what its model says of it."""

    variable: Any
    tensor: Tensor
    regularizer: Any = None
    model: str = ""
    """The name of the innermost model that holds it."""


def key_of(variable: Any) -> Any:
    """The same for a Keras variable, for the TensorFlow variable inside it, and for that one's replicas."""
    inner = getattr(variable, "_value", None)
    variable = inner if hasattr(inner, "_unique_id") else variable
    if hasattr(variable, "_distributed_container"):
        variable = variable._distributed_container()
    return getattr(variable, "_unique_id", None) or id(variable)


def dtype_of(variable: Any) -> str:
    return str(getattr(variable.dtype, "name", variable.dtype))


def models_of(variables: Sequence[Any], keras: Any) -> list[Any]:
    """The fewest live layers that hold these variables."""
    kinds: dict[type, bool] = {}
    layers = []
    for thing in gc.get_objects():
        if type(thing) not in kinds:
            kinds[type(thing)] = issubclass(type(thing), keras.layers.Layer)
        if kinds[type(thing)]:
            layers.append(thing)
    inner = {id(child) for layer in layers for child in _children(layer)}
    roots = [layer for layer in layers if id(layer) not in inner]
    held = {id(root): {key_of(weight.variable) for weight in _weights(root, [], set())} for root in roots}
    missing, models = set(map(key_of, variables)), []
    while roots:
        best = max(roots, key=lambda root: (len(held[id(root)] & missing), len(held[id(root)]), root.name))
        if not held[id(best)] & missing:
            break
        models.append(best)
        missing -= held[id(best)]
    order = {key_of(variable): index for index, variable in enumerate(variables)}
    return sorted(models, key=lambda model: min(order[key] for key in held[id(model)] if key in order))


def weights_of(models: Sequence[Any], variables: Sequence[Any] = ()) -> list[ModelWeight]:
    """The models' parameters, then those of `variables` that are in none of them."""
    seen: set[int] = set()
    found = [w for model in models for w in _weights(model, [model.name] if len(models) > 1 else [], seen)]
    found += [
        ModelWeight(v, _tensor(v, [], [], v.trainable), getattr(v, "regularizer", None)) for v in variables
    ]
    unique: dict[Any, ModelWeight] = {}
    names: collections.Counter[str] = collections.Counter()
    for weight in found:
        if key_of(weight.variable) not in unique:
            name = weight.tensor.name
            names[name] += 1
            if names[name] > 1:
                name = f"{name}#{names[name]}"
            unique[key_of(weight.variable)] = replace(weight, tensor=replace(weight.tensor, name=name))
    return list(unique.values())


def _children(layer: Any) -> list[Any]:
    if "_lock" not in vars(layer) and "_self_tracked_trackables" not in vars(layer):
        return list(vars(layer).get("_layers", ()))
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _weights(layer: Any, path: list[str], seen: set[int], outer: Sequence[Any] = ()) -> Iterator[ModelWeight]:
    """Statistics such as a moving mean are no parameters. Frozen weights are."""
    if id(layer) in seen:
        return
    seen.add(id(layer))
    owners = [*outer, layer]
    is_keras_3 = "_trainable_variables" in vars(layer)
    for variable in vars(layer).get("_trainable_variables" if is_keras_3 else "_trainable_weights", ()):
        trainable = variable.trainable and (is_keras_3 or all(owner.trainable for owner in owners))
        tensor = _tensor(variable, path, owners, bool(trainable))
        regularizer = getattr(variable, "regularizer", None)
        regularizer = regularizer or getattr(layer, f"{_own_name(variable)}_regularizer", None)
        model = next((owner.name for owner in reversed(owners) if hasattr(owner, "fit")), "")
        yield ModelWeight(variable, tensor, regularizer, model)
    for child in _children(layer):
        yield from _weights(child, [*path, child.name], seen, owners)


def _own_name(variable: Any) -> str:
    return str(variable.name).rpartition("/")[2].partition(":")[0]


def _tensor(variable: Any, path: list[str], owners: Sequence[Any], trainable: bool) -> Tensor:
    name, shape = _own_name(variable), [int(size) for size in variable.shape]
    layer_class = type(owners[-1]).__name__ if owners else ""
    role, full_name = _ROLES.get(name, "other"), "/".join([*path, name])
    return Tensor(full_name, shape, dtype_of(variable), _kind(owners), role, layer_class, trainable)


def _kind(owners: Sequence[Any]) -> Layer:
    """The kind of the innermost of these layers, by the name of its class or of a base class."""
    for base in type(owners[-1]).__mro__ if owners else ():
        for kind, words in _KINDS:
            if any(word in base.__name__ for word in words):
                in_attention = len(owners) > 1 and type(owners[-2]).__name__ in _ATTENTION
                return "attention" if kind == "linear" and in_attention else kind
    return "other"
