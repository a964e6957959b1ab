"""Trains a port on a twin: a model in the destination with the names and kinds of layer of the recipe's.

A twin's loss is x · θ, so the gradient of a batch x is x itself, whatever loop computes it.
"""

from __future__ import annotations

import importlib.util
import itertools
import math
import pathlib
import re
import tempfile
from typing import Any

import numpy as np

from .recipe import Tensor

USUAL_LEAVES = (
    "weight",
    "kernel",
    "bias",
    "gamma",
    "beta",
    "scale",
    "offset",
    "embedding",
    "embeddings",
    "w",
    "b",
)
"""The last parts of names that frameworks, and not users, choose."""
LAYER_CLASSES = {"norm": "LayerNorm", "embedding": "Embedding", "convolution": "Conv"}
"""What a twin's class is called for each kind of layer that a port can tell from the rest."""
_MODULE_NUMBERS = itertools.count()


def load(code: str) -> Any:
    """The module that `code` defines, imported from a file as its user would import it."""
    with tempfile.TemporaryDirectory() as folder:
        file = pathlib.Path(folder, "ported.py")
        file.write_text(code, encoding="utf-8")
        spec = importlib.util.spec_from_file_location(f"ported_{next(_MODULE_NUMBERS)}", file)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


class Twin:
    """A model with `tensors`. Each framework's `twin` module names its subclass `TWIN`."""

    leaves: dict[tuple[str, str], str] = {}  # noqa: RUF012
    """The framework's name for a tensor, by kind of layer and role. `other` stands for any other layer."""
    arithmetic = "float64"
    """The most precise type that the framework computes an update in."""

    def __init__(self, tensors: list[Tensor], dtype: str, looked_up: list[int]) -> None:
        """The rows of the tensors in `looked_up` are reached as an embedding's are, each by two ids."""
        self.tensors, self.dtype, self.looked_up = tensors, dtype, looked_up
        self.sizes = [math.prod(tensor.shape) for tensor in tensors]
        self.paths: list[tuple[str, ...]] = []
        for tensor in tensors:
            *layers, leaf = re.split("[./]", tensor.name)
            usual = self.leaves.get((tensor.layer, tensor.role)) or self.leaves.get(("other", tensor.role))
            self.paths.append((*layers, usual if usual and leaf in USUAL_LEAVES else leaf))
        if len(set(self.paths)) < len(tensors):
            self.paths = [tuple(re.split("[./]", tensor.name)) for tensor in tensors]
        self.build()

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        parts = np.split(vector, np.cumsum(self.sizes)[:-1])
        return [part.reshape(tensor.shape) for part, tensor in zip(parts, self.tensors)]

    def build(self) -> None:
        """Makes `model`, which is what a port is given, and `params`, in the order of `tensors`."""
        raise NotImplementedError

    model: Any
    params: list[Any]

    def start(self, make: Any) -> None:
        """Takes the optimizer that `make(model)` returns."""
        raise NotImplementedError

    def read(self) -> np.ndarray:
        """θ as one vector of float64."""
        raise NotImplementedError

    def seek(self, update: int, batches: int) -> None:
        """Winds every counter on to where `update` is next, with `batches` to an update."""
        raise NotImplementedError

    def train(self, rows: np.ndarray) -> None:
        """Trains on a batch for each row, in the framework's own training loop."""
        raise NotImplementedError

    def reload(self) -> None:
        """Saves the training as the framework documents, and goes on from what was saved."""
        raise NotImplementedError

    def sweep(self, thetas: np.ndarray, gradients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """θ after each update of `counts`, from each of `thetas`. `gradients` has a row a batch in each."""
        raise NotImplementedError


class PortTrials:
    """The requests of a proof. Each takes the text of a port, and the name of its function."""

    def __init__(
        self, twin_class: type[Twin], code: str, function: str, tensors: list[dict[str, Any]]
    ) -> None:
        self.twin_class, self.module, self.function = twin_class, load(code), function
        self.tensors = [Tensor(**tensor) for tensor in tensors]

    def started(self, dtype: str, looked_up: list[int]) -> Twin:
        twin, make = self.twin_class(self.tensors, dtype, looked_up), getattr(self.module, self.function)
        if hasattr(self.module, "group_of"):  # a twin is far smaller than the model
            twin.start(lambda model: make(model, elements=None))
        else:
            twin.start(make)
        return twin

    def groups(self) -> list[str | None]:
        """The group that the port gives each tensor."""
        if not hasattr(self.module, "group_of"):
            return [None] * len(self.tensors)
        twin = self.twin_class(self.tensors, "float32", [])
        found = {
            id(param): self.module.group_of(tensor) for param, tensor in self.module.describe(twin.model)
        }
        return [found.get(id(param)) for param in twin.params]

    def sweep(self, thetas: np.ndarray, gradients: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
        twin = self.started("float64", [])
        return {"theta": twin.sweep(thetas, gradients, counts), "arithmetic": twin.arithmetic}

    def train(
        self, dtype: str, looked_up: list[int], gradients: np.ndarray, counts: np.ndarray, beside: str | None
    ) -> np.ndarray:
        """θ after these updates from zero. With `beside`, the run is resumed once that port is loaded."""
        twin, batches = self.started(dtype, looked_up), gradients.shape[1]
        halfway = max(len(counts) // 2, 1)
        for start, end in ((0, 1), (1, halfway), (halfway, len(counts))):
            if start == halfway and beside is not None:
                load(beside)
                twin.reload()
            if start < end:
                if start and counts[start] != counts[start - 1] + 1:
                    twin.seek(int(counts[start]), batches)
                twin.train(gradients[start:end].reshape(-1, gradients.shape[2]))
        return twin.read()
