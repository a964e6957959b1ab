"""A twin as a tree of parameters, trained under `jit`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..twin import Twin


class OptaxTwin(Twin):
    leaves = {  # noqa: RUF012
        ("other", "weight"): "kernel",
        ("other", "bias"): "bias",
        ("norm", "weight"): "scale",
        ("embedding", "weight"): "embedding",
    }

    def build(self) -> None:
        jax.config.update("jax_enable_x64", self.dtype == "float64")
        self.params = [jax.device_put(np.zeros(t.shape, jnp.dtype(self.dtype))) for t in self.tensors]
        self.model = self.tree(self.params)

    def tree(self, arrays: list[Any]) -> Any:
        root: dict[str, Any] = {}
        for (*layers, leaf), array in zip(self.paths, arrays):
            node = root
            for layer in layers:
                node = node.setdefault(layer, {})
            node[leaf] = array
        return root

    def arrays(self, tree: Any) -> list[Any]:
        found = []
        for path in self.paths:
            node = tree
            for part in path:
                node = node[part]
            found.append(node)
        return found

    def parts(self, vector: Any) -> list[Any]:
        parts = jnp.split(vector.astype(self.dtype), np.cumsum(self.sizes)[:-1])
        return [part.reshape(tensor.shape) for part, tensor in zip(parts, self.tensors)]

    def start(self, make: Any) -> None:
        self.make, self.optimizer = make, make(self.model)
        self.state = jax.jit(self.optimizer.init)(self.model)
        self.step = jax.jit(lambda *arguments: self.learn(*arguments))

    def read(self) -> np.ndarray:
        return np.concatenate([np.asarray(array, float).ravel() for array in self.arrays(self.model)])

    def at_update(self, state: Any, update: Any) -> Any:
        def set_count(path: Any, leaf: Any) -> Any:
            return jnp.asarray(update, leaf.dtype) if getattr(path[-1], "name", "") == "count" else leaf

        return jax.tree_util.tree_map_with_path(set_count, state)

    def seek(self, update: int, batches: int) -> None:
        self.state = self.at_update(self.state, update)

    def apply(self, params: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
        updates, state = self.optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    def learn(self, params: Any, state: Any, row: Any) -> tuple[Any, Any]:
        def loss(params: Any) -> Any:
            total = 0
            for index, (param, x) in enumerate(zip(self.arrays(params), self.parts(row))):
                if index in self.looked_up:
                    ids = np.tile(np.arange(len(param)), 2)
                    param, x = param[ids], x[ids] / 2
                total = total + (param * x).sum()
            return total

        return self.apply(params, state, jax.grad(loss)(params))

    def train(self, rows: np.ndarray) -> None:
        for row in rows:
            self.model, self.state = self.step(self.model, self.state, row)

    def reload(self) -> None:
        saved = [np.array(leaf) for leaf in jax.tree_util.tree_leaves(self.state)]
        fresh = jax.eval_shape(self.make(self.model).init, self.model)
        self.state = jax.tree_util.tree_unflatten(jax.tree_util.tree_structure(fresh), saved)

    def sweep(self, thetas: np.ndarray, gradients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        def batch(carried: Any, row: Any) -> Any:
            return self.apply(carried[0], carried[1], self.tree(self.parts(row))), None

        def update(state: Any, inputs: Any) -> Any:
            theta, rows, count = inputs
            start = self.tree(self.parts(theta)), self.at_update(state, count)
            (params, state), _ = jax.lax.scan(batch, start, rows)
            return state, jnp.concatenate([array.ravel() for array in self.arrays(params)])

        return np.asarray(jax.lax.scan(update, self.state, (thetas, gradients, counts))[1])


TWIN = OptaxTwin
