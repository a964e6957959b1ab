"""Keras optimizers and schedules: Keras 3 on each backend, and Keras 2 as `tf.keras` or `tf_keras`."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
from typing import Any

import numpy as np

from .. import signatures
from ..base import Adapter, Factory, Rates, is_a, members
from ..reading import Reading
from ..recipe import Horizon
from ..scenario import Info, Path, Scenario, Unsupported
from . import callbacks, factory
from .miniature import KerasMiniature
from .runs import INNER, RUNS, KerasRun, parameter_name

_MODULES = [
    "optimizers",
    "optimizers.legacy",
    "optimizers.experimental",
    "optimizers.schedules",
    "mixed_precision",
    "callbacks",
]
_STAND_INS = {"inner_optimizer": INNER, "optimizer_map": f"keras.optimizers.OptimizerMap({INNER})"}


class KerasAdapter(Adapter):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        in_tf = prefix == "tf.keras"
        self.keras = importlib.import_module("tensorflow").keras if in_tf else importlib.import_module(prefix)
        self.is_keras_3 = hasattr(self.keras, "ops")
        self.backend_name = self.keras.backend.backend()
        self.backend = importlib.import_module(self.backend_name)
        optimizers = self.keras.optimizers
        spaces = [optimizers, getattr(optimizers, "legacy", None), getattr(optimizers, "experimental", None)]
        self.bases = tuple(space.Optimizer for space in spaces if hasattr(space, "Optimizer"))  # type: ignore[union-attr]
        self.schedule_base = optimizers.schedules.LearningRateSchedule
        self.package = self.schedule_base.__module__.partition(".")[0]
        self.framework = "tensorflow" if in_tf else self.package
        self.resumes = ["set_weights", "checkpoint"] if self.backend_name == "tensorflow" else ["set_weights"]

    def versions(self) -> dict[str, str]:
        modules = [self.backend_name, self.package]
        return {name: str(importlib.import_module(name).__version__) for name in modules}

    def targets(self) -> dict[str, Any]:
        if self.backend_name != os.environ.get("KERAS_BACKEND", self.backend_name):
            return {}  # Keras 2 has one backend
        found = members(self.prefix, self.keras, _MODULES)
        abstract = (*self.bases, self.schedule_base)
        return {
            name: target for name, target in found.items() if self.offers(target) and target not in abstract
        }

    def owns(self, thing: Any) -> bool:
        # Keras 2's LossScaleOptimizer only picks one of the classes that are optimizers.
        wraps = (
            inspect.isclass(thing)
            and hasattr(thing, "get_scaled_loss")
            and thing.__module__.startswith(self.package)
        )
        return wraps or is_a(thing, (*self.bases, self.schedule_base))

    def offers(self, thing: Any) -> bool:
        return super().offers(thing) or callbacks.sets_the_rate(thing, self.keras)

    def sample(self, recipe: Factory) -> Any:
        return factory.sample(recipe, self)

    def read(self, function: Factory, horizon: Horizon) -> Reading:
        return factory.read(function, horizon, self)

    def miniature(self, recipe: Factory) -> Any:
        """What is measured of a recipe."""
        if isinstance(recipe, KerasMiniature):
            return recipe
        return self.read(recipe, Horizon()).miniatures[0].target

    def describe(self, target: Any) -> Info:
        if isinstance(target, Factory):
            return self.miniature(target).describe(self)
        framework = self.framework
        paths = self.paths()
        if is_a(target, self.keras.callbacks.Callback):
            return callbacks.describe(target, framework, paths[0])
        if is_a(target, self.schedule_base):
            return Info("schedule", framework, signatures.options(target), [Path(paths[0].name)], ["config"])
        options = signatures.options(target)
        resumes = [*self.resumes, "model-file"] + (["weights-file"] if self.is_keras_3 else [])
        stand_ins = {**_STAND_INS, "default_optimizer": INNER}
        return Info(
            "optimizer",
            framework,
            options,
            paths,
            resumes,
            stand_ins,
            rate=signatures.rate_option(options),
            events=["dtypes", "constrained"],
            definition=f"{target.__module__}.{target.__qualname__}",
            methods=signatures.methods(target),
            inner=signatures.inner_options(target, stand_ins, INNER, self.keras.optimizers.SGD),
        )

    def paths(self) -> list[Path]:
        compiled = {"tensorflow": ["function", "xla", "fit"], "jax": ["jit"]}.get(self.backend_name, [])
        modes = ["eager", *compiled]
        names = ["default", *compiled]
        if self.prefix == "keras" and self.by_backend:
            names = [self.backend_name, *(f"{self.backend_name}-{name}" for name in compiled[:1])]
        # One compiled path takes the long confirmation, and every pair of options, for all.
        main = modes[1] if compiled else "eager"
        return [
            Path(name, traced=mode != "eager", slow=mode != main, trains=mode == main, mode=mode)
            for name, mode in zip(names, modes)
        ]

    def start(self, target: Any, scenario: Scenario) -> Any:
        if isinstance(target, Factory):
            return self.miniature(target).start(scenario, self)
        if is_a(target, self.schedule_base):
            schedule = signatures.construct(target, scenario.options, {"keras": self.keras})
            if scenario.resume:
                schedule = target.from_config(schedule.get_config())
            return Rates(lambda k: self.eagerly(schedule, self.counter(k)), scenario)
        if is_a(target, self.keras.callbacks.Callback):
            return callbacks.CallbackRun(target, scenario, self.keras.Sequential(), self.keras)
        return RUNS.get(self.backend_name, KerasRun)(target, scenario, self)

    @property
    def ops(self) -> Any:
        return self.keras.ops if self.is_keras_3 else self.backend

    def eagerly(self, function: Any, argument: Any) -> Any:
        """Calls `function` op by op. JAX would compile each `cond` in it anew at every call."""
        with getattr(self.backend, "disable_jit", contextlib.nullcontext)():
            return function(argument)

    def counter(self, step: int) -> Any:
        return self.ops.convert_to_tensor(step, "int32")

    def table(self, rates: Any) -> Any:
        """A native schedule with these rates."""
        ops = self.ops
        values, take = (
            ops.convert_to_tensor(np.append(rates, 0), "float32"),
            getattr(ops, "take", None) or ops.gather,
        )
        methods = {
            "__call__": lambda _, step: take(values, ops.cast(step, "int32")),
            "get_config": lambda _: {},
        }
        return type("Table", (self.schedule_base,), methods)()

    def model(self, width: int, dtype: str) -> Any:
        """What a recipe is given."""
        layers = self.keras.layers
        return self.keras.Sequential(
            [
                self.keras.Input((width,), dtype=dtype),
                layers.Dense(width, kernel_initializer="zeros", name="hidden", dtype=dtype),
                layers.LayerNormalization(name="norm", dtype=dtype),
                layers.Dense(width, kernel_initializer="zeros", name="output", dtype=dtype),
            ]
        )

    def holder(self, held: list[Any], dtype: str) -> Any:
        """A model whose output is x · θ. `held` is its variables, or the shapes of new ones."""
        size = sum(int(np.prod(getattr(item, "shape", item))) for item in held)
        inputs = self.keras.Input((size,), dtype=dtype)
        return self.keras.Model(inputs, self.dot_layer(held, dtype=dtype)(inputs))

    @functools.cached_property
    def dot_layer(self) -> Any:
        ops = self.ops

        class Dot(self.keras.layers.Layer):  # type: ignore[name-defined]
            def __init__(self, held: list[Any], **options: Any) -> None:
                super().__init__(**options)
                # A shape that is not a tuple makes Keras import TensorFlow, whatever its backend.
                self.held = [
                    item
                    if hasattr(item, "shape")
                    else self.add_weight(name=parameter_name(i), shape=tuple(item), initializer="zeros")
                    for i, item in enumerate(held)
                ]

            def call(self, x: Any) -> Any:
                join = getattr(ops, "concatenate", None) or ops.concat
                return ops.matmul(x, join([ops.reshape(variable, (-1, 1)) for variable in self.held], 0))

            def compute_output_shape(self, shape: Any) -> Any:
                return shape[0], 1

            def get_config(self) -> dict[str, Any]:
                return {"held": [list(v.shape) for v in self.held], "dtype": self.dtype, "name": self.name}

        return Dot

    def control(self) -> Any:
        if not self.is_keras_3:
            raise Unsupported("the self-check needs Keras 3")

        class Descent(self.bases[0]):  # type: ignore[name-defined]
            def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
                self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * gradient)

        ops = self.ops
        return Descent


ADAPTER = KerasAdapter
