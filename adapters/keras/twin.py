"""A twin in Keras 3, trained by `model.fit` and resumed by `load_model`."""

from __future__ import annotations

import json
import os
import tempfile
from typing import Any

import keras
import numpy as np
from keras import ops

from ..twin import LAYER_CLASSES, Twin

_ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


class TwinLayer(keras.layers.Layer):
    """One layer of a twin. `layout` has its `kind`, and its `tensors` and inner `layers` by name."""

    def __init__(self, layout: dict[str, Any], **options: Any) -> None:
        super().__init__(**options)
        self.indices = [tensor["index"] for tensor in layout["tensors"].values()]
        self.looked_up = layout["looked_up"]
        self.own = [
            self.add_weight(name=name, shape=tuple(tensor["shape"]), initializer="zeros")
            for name, tensor in layout["tensors"].items()
        ]
        self.inner = [_layer(inner, name, self.dtype) for name, inner in layout["layers"].items()]
        self.built = True

    def indexed(self) -> dict[int, Any]:
        """Its variables and those of its inner layers, by their place among the twin's tensors."""
        found = dict(zip(self.indices, self.own))
        for inner in self.inner:
            found.update(inner.indexed())
        return found

    def call(self, x: Any) -> Any:
        total, start = 0, 0
        for index, variable in sorted(self.indexed().items()):
            size = int(np.prod(variable.shape))
            part, start = ops.reshape(x[0, start : start + size], variable.shape), start + size
            if index in self.looked_up:
                ids = np.tile(np.arange(variable.shape[0]), 2)
                variable, part = ops.take(variable, ids, axis=0), ops.take(part, ids, axis=0) / 2
            total = total + ops.sum(part * variable)
        return ops.reshape(total, (1, 1))

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], 1


_CLASSES = {kind: type(name, (TwinLayer,), {}) for kind, name in LAYER_CLASSES.items()}


def _layer(layout: dict[str, Any], name: str, dtype: str) -> TwinLayer:
    return _CLASSES.get(layout["kind"], TwinLayer)(layout, name=name, dtype=dtype)


class TwinModel(TwinLayer, keras.Model):
    def __init__(self, layout: str, **options: Any) -> None:
        """`layout` is JSON, in which Keras cannot sort the keys."""
        super().__init__(json.loads(layout), **options)
        self.text = layout

    def get_config(self) -> dict[str, Any]:
        return {"layout": self.text, "dtype": self.dtype}


def _loss(_: Any, output: Any) -> Any:
    return output


class KerasTwin(Twin):
    leaves = {  # noqa: RUF012
        ("other", "weight"): "kernel",
        ("other", "bias"): "bias",
        ("norm", "weight"): "gamma",
        ("norm", "bias"): "beta",
        ("embedding", "weight"): "embeddings",
    }
    arithmetic = "float64" if _ON_TENSORFLOW else "float32"  # the other backends round on the way

    def build(self) -> None:
        def empty() -> dict[str, Any]:
            return {"kind": "", "tensors": {}, "layers": {}, "looked_up": self.looked_up}

        if not _ON_TENSORFLOW and self.dtype == "float64":
            self.dtype = "float32"
        layout = empty()
        for index, ((*layers, leaf), tensor) in enumerate(zip(self.paths, self.tensors)):
            node = layout
            for layer in layers:
                node = node["layers"].setdefault(layer, empty())
            node["kind"] = tensor.layer
            node["tensors"][leaf] = {"shape": list(tensor.shape), "index": index}
        self.adopt(TwinModel(json.dumps(layout), dtype=self.dtype))

    def adopt(self, model: Any) -> None:
        self.model, self.params = model, [variable for _, variable in sorted(model.indexed().items())]

    def start(self, make: Any) -> None:
        self.model.compile(make(self.model), _loss, auto_scale_loss=False)

    def read(self) -> np.ndarray:
        return np.concatenate([ops.convert_to_numpy(param).astype(float).ravel() for param in self.params])

    def seek(self, update: Any, batches: int) -> None:
        self.model.optimizer._iterations.assign(update * batches)

    def train(self, rows: np.ndarray) -> None:
        floatx = keras.config.floatx()
        keras.config.set_floatx("float64" if self.dtype == "float64" else floatx)  # `fit` casts data to it
        try:
            self.model.fit(rows, np.zeros((len(rows), 1)), batch_size=1, shuffle=False, verbose=0)
        finally:
            keras.config.set_floatx(floatx)

    def reload(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(file := os.path.join(folder, "twin.keras"))
            self.adopt(keras.models.load_model(file, {"TwinModel": TwinModel, "_loss": _loss}))

    def update(self, theta: Any, rows: Any, count: Any) -> Any:
        """One update from `theta`, with a row of gradients for each of its batches."""

        def parts(vector: Any) -> list[Any]:
            pieces = ops.split(ops.cast(vector, self.dtype), np.cumsum(self.sizes)[:-1].tolist())
            return [ops.reshape(piece, param.shape) for piece, param in zip(pieces, self.params)]

        def batch(index: Any, unused: Any) -> Any:
            self.model.optimizer.apply(parts(rows[index]), self.params)
            return unused

        self.seek(count, rows.shape[0])
        for param, part in zip(self.params, parts(theta)):
            param.assign(part)
        if _ON_TENSORFLOW and rows.shape[0] > 1:
            ops.fori_loop(0, rows.shape[0], batch, 0)
        else:
            for index in range(rows.shape[0]):
                batch(index, 0)
        return ops.concatenate([ops.reshape(param, (-1,)) for param in self.params])

    def sweep(self, thetas: np.ndarray, gradients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        self.model.optimizer.build(self.model.trainable_variables)
        if not _ON_TENSORFLOW:
            return np.array(
                [ops.convert_to_numpy(self.update(*each)) for each in zip(thetas, gradients, counts)]
            )
        import tensorflow as tf

        @tf.function(autograph=False)
        def all_updates(*inputs: Any) -> Any:
            return tf.map_fn(
                lambda each: self.update(*each), inputs, parallel_iterations=1, fn_output_signature=self.dtype
            )

        return all_updates(thetas, gradients, counts).numpy()


TWIN = KerasTwin
