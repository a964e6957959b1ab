"""A tree of parameters: its tensors' names and kinds, and the same tree with most of them left out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ..recipe import Layer, Role, Tensor

_BIASES = ("bias", "b", "offset", "beta")
_WEIGHTS = ("kernel", "w", "weight", "scale", "gamma", "embedding", "embeddings")
_KINDS_BY_NAME: list[tuple[Layer, str]] = [
    ("norm", r"norm|(^|_)(ln|bn|gn)(_|\d|$)"),
    ("embedding", r"embed(ding)?s?(_\d+)?$"),
]


class Tree:
    """The shapes of the user's parameters, without their values."""

    def __init__(self, params: Any) -> None:
        located, self.structure = jax.tree_util.tree_flatten_with_path(params)
        self.paths = [[_word(key) for key in path] for path, _ in located]
        self.blanks = [
            np.broadcast_to(np.zeros((), jax.numpy.result_type(leaf)), np.shape(leaf)) for _, leaf in located
        ]

    def __len__(self) -> int:
        return len(self.blanks)

    def tensors(self) -> list[Tensor]:
        # flax.nnx keeps each tensor in a box, and flax.linen all of them under `params`.
        paths = [path[:-1] if len(path) > 1 and path[-1] == "value" else path for path in self.paths]
        if all(len(path) > 1 and path[0] == "params" for path in paths):
            paths = [path[1:] for path in paths]
        layers: dict[tuple[str, ...], dict[str, int]] = {}
        for path, blank in zip(paths, self.blanks):
            layers.setdefault(tuple(path[:-1]), {})["".join(path[-1:])] = blank.ndim
        return [
            Tensor(
                "/".join(path) or "params",
                list(blank.shape),
                blank.dtype.name,
                _layer("".join(path[-2:-1]), layers[tuple(path[:-1])]),
                _role("".join(path[-1:])),
            )
            for path, blank in zip(paths, self.blanks)
        ]

    def marks(self, mask: Any) -> list[Any]:
        """What a mask or a tree of labels says of each tensor. It may be a function, or a prefix tree."""
        whole = self.structure.unflatten(self.blanks)
        if callable(mask) and all(map(callable, jax.tree_util.tree_leaves(mask))):
            mask = mask(whole)
        marks: list[Any] = []
        jax.tree_util.tree_map(
            lambda mark, below: marks.extend([mark] * len(jax.tree_util.tree_leaves(below))), mask, whole
        )
        return marks

    def mirrors(self, thing: Any) -> bool:
        """Whether `thing` is a tree with an item for each tensor."""
        return self.structure.num_nodes > 1 and jax.tree_util.tree_structure(thing) == self.structure

    def holding(self, items: Mapping[int, Any]) -> Any:
        """The tree with these items. JAX passes over the `None` that stands in every other place."""
        return self.structure.unflatten([items.get(index) for index in range(len(self))])

    def pruned(self, items: Sequence[Any], kept: Sequence[int]) -> Any:
        return self.holding({index: items[index] for index in kept})


def _word(key: Any) -> str:
    return str(next((getattr(key, name) for name in ("key", "name", "idx") if hasattr(key, name)), key))


def _role(name: str) -> Role:
    if name in _BIASES:
        return "bias"
    return "weight" if name in _WEIGHTS else "other"


def _layer(name: str, ranks: Mapping[str, int]) -> Layer:
    """A tree does not say what its layers are, but the names and ranks of their tensors mostly do."""
    if "embedding" in ranks or "embeddings" in ranks:
        return "embedding"
    if "scale" in ranks or "gamma" in ranks:
        return "norm"
    rank = max((rank for tensor, rank in ranks.items() if tensor in _WEIGHTS), default=0)
    for kind, pattern in _KINDS_BY_NAME:
        if re.search(pattern, name.lower()) and "kernel" not in ranks:
            return kind
    if rank > 2:
        return "linear" if name in ("query", "key", "value", "out") else "convolution"
    return "linear" if rank == 2 else "other"
