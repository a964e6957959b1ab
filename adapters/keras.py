"""Keras optimizers and schedules: Keras 3 on each backend, and Keras 2 as `tf.keras` or `tf_keras`."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import tempfile
from typing import Any, ClassVar

import numpy as np

from . import signatures
from .base import Adapter, Rates, Recipe, Run, Sparse, is_a, members
from .scenario import Info, Path, Scenario, Unsupported, model_shapes

_MODULES = [
    "optimizers",
    "optimizers.legacy",
    "optimizers.experimental",
    "optimizers.schedules",
    "mixed_precision",
]
_INNER = "keras.optimizers.SGD(0.125, momentum=0.5)"
_STAND_INS = {"inner_optimizer": _INNER, "optimizer_map": f"keras.optimizers.OptimizerMap({_INNER})"}
_LOSS_SCALE = 8.0
_MANY = 100


class KerasRun(Run):
    """Steps with `apply_gradients`. A subclass for each backend supplies the tensors."""

    events: ClassVar = {"scheduled", "changes", "missing", "rows", "overflows", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario, adapter: KerasAdapter) -> None:
        super().__init__(target, scenario)
        self.adapter, self.keras = adapter, adapter.keras
        self.mode = scenario.path.rpartition("-")[2]
        if self.mode in ("function", "xla", "fit", "jit") and scenario.changes:
            raise Unsupported("a traced step fixes every option but the rate")
        self.build(scenario.split(scenario.theta0))

    def tensor(self, values: np.ndarray) -> Any:
        return self.keras.ops.convert_to_tensor(values, self.scenario.dtype)

    def variable(self, values: np.ndarray, name: str) -> Any:
        return self.keras.Variable(self.tensor(values), dtype=self.scenario.dtype, name=name)

    def build(self, tensors: list[np.ndarray]) -> None:
        scenario, keras = self.scenario, self.keras
        rate = self.adapter.table(scenario.lr) if scenario.scheduled else None
        self.model = None
        if self.is_recipe:
            self.model = self.adapter.model(len(tensors[0]), scenario.dtype)
            self.params = [weight for layer in self.model.layers for weight in layer.weights]
            self.write(tensors)
            self.optimizer = self.target(self.model, list(self.params))[0]
            if scenario.lr is not None:
                self.take_over_rate(rate)
        else:
            if self.mode == "fit" or scenario.resume.endswith("file"):
                self.model = self.adapter.holder([list(tensor.shape) for tensor in tensors], scenario.dtype)
                self.params = self.model.weights
                self.write(tensors)
            else:
                self.params = [self.variable(tensor, f"p{i}") for i, tensor in enumerate(tensors)]
            flat = signatures.with_rate(self.target, scenario, rate)
            self.optimizer = signatures.construct(self.target, flat, {"keras": keras})
        self.inner = self.optimizer
        if scenario.overflows:
            self.optimizer = keras.mixed_precision.LossScaleOptimizer(self.inner, initial_scale=_LOSS_SCALE)
        self.prepare()
        self.fixed = self.read_options() if self.is_recipe else {}

    def prepare(self) -> None:
        """Makes the optimizer's state, so that a trace makes no variable, and forgets any earlier trace."""
        if self.adapter.is_keras_3:
            if not self.optimizer.built:
                self.optimizer.build(self.params)
        else:
            (getattr(self.inner, "_create_all_weights", None) or getattr(self.inner, "build", id))(
                self.params
            )
        self.traced: Any = None

    def take_over_rate(self, schedule: Any) -> None:
        """Replaces a recipe's own rate or schedule."""
        if schedule is None:
            schedule = (
                self.keras.Variable(1.0) if self.adapter.is_keras_3 else self.variable(np.ones(()), "rate")
            )
        if hasattr(self.optimizer, "_hyper"):
            self.optimizer._hyper["learning_rate"] = schedule
        else:
            getattr(self.optimizer, "inner_optimizer", self.optimizer)._learning_rate = schedule

    def read(self) -> list[np.ndarray]:
        return [self.keras.ops.convert_to_numpy(param) for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor in zip(self.params, tensors):
            param.assign(self.tensor(tensor))

    def set(self, option: str, value: float) -> None:
        setattr(self.inner, "learning_rate" if option == "lr" else option, value)

    def gradient(self, gradient: Any) -> Any:
        # These backends hand Keras a dense gradient for an embedding.
        return self.tensor(gradient.dense if isinstance(gradient, Sparse) else gradient)

    def step(self, gradients: list[Any]) -> None:
        scale = (
            float(self.optimizer.scale_loss(1.0)) if self.adapter.is_keras_3 else 1
        )  # Keras 2 takes them unscaled
        self.apply([None if g is None else self.gradient(g if scale == 1 else g * scale) for g in gradients])

    def apply(self, gradients: list[Any]) -> None:
        self.optimizer.apply_gradients([pair for pair in zip(gradients, self.params) if pair[1].trainable])

    def read_options(self) -> dict[str, Any]:
        optimizer = getattr(self.inner, "inner_optimizer", self.inner)
        values = {name: getattr(optimizer, name, None) for name in signatures.options(type(optimizer))}
        values = signatures.numbers(
            {k: v.numpy().item() if hasattr(v, "numpy") else v for k, v in values.items()}
        )
        values.pop("learning_rate", None)
        if "weight_decay" in values and hasattr(optimizer, "_use_weight_decay"):
            decays = [param.trainable and optimizer._use_weight_decay(param) for param in self.params]
            values["weight_decay"] = [values["weight_decay"] * decayed for decayed in decays]
        return values

    def schedule(self) -> Any:
        """A recipe's rate as a function of the step, or None if it is constant."""
        optimizer = getattr(self.inner, "inner_optimizer", self.inner)
        rate = getattr(optimizer, "_hyper", {}).get(
            "learning_rate", getattr(optimizer, "_learning_rate", None)
        )
        return rate if isinstance(rate, self.keras.optimizers.schedules.LearningRateSchedule) else None

    def settings(self) -> dict[str, Any]:
        schedule = self.schedule()
        rate = schedule(self.inner.iterations) if schedule else self.inner.learning_rate
        rate = float(rate.numpy() if hasattr(rate, "numpy") else rate)
        return {**self.fixed, "lr": [rate * param.trainable for param in self.params]}

    def rates(self) -> dict[str, np.ndarray]:
        steps, schedule = self.scenario.steps, self.schedule()
        settings = {
            name: np.tile(np.array(value, float), (steps, 1)) for name, value in self.settings().items()
        }
        if schedule or self.scenario.lr is not None:
            rates = self.tabulate(schedule, steps) if self.scenario.lr is None else self.scenario.lr
            settings["lr"] = np.outer(rates, [param.trainable for param in self.params])
        return settings

    def tabulate(self, schedule: Any, steps: int) -> Any:
        return [float(schedule(self.adapter.counter(k))) for k in range(steps)]

    def resume(self, method: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if method == "set_weights":
                variables = self.optimizer.variables
                values = [np.array(v.numpy()) for v in (variables() if callable(variables) else variables)]
                self.build(self.read())
                self.optimizer.set_weights(values)
            elif method == "checkpoint":
                self.checkpoint(os.path.join(folder, "saved"))
            else:
                self.through_file(method, folder)

    def checkpoint(self, file: str) -> None:
        raise NotImplementedError

    def through_file(self, method: str, folder: str) -> None:
        assert self.model
        self.model.compile(self.optimizer, "mse")
        if method == "weights-file":
            self.model.save_weights(file := os.path.join(folder, "saved.weights.h5"))
            self.build(self.read())
            self.model.compile(self.optimizer, "mse")
            self.model.load_weights(file)
        else:
            self.model.save(
                file := os.path.join(folder, "saved.keras" if self.adapter.is_keras_3 else "saved.h5")
            )
            classes = [type(self.optimizer), type(self.model.layers[-1])]
            self.model = self.keras.models.load_model(file, {cls.__name__: cls for cls in classes})
            self.params = self.model.weights
            self.optimizer = self.inner = self.model.optimizer
            self.prepare()

    def jump(self, steps: int) -> None:
        counter = getattr(self.inner, "_iterations", None)
        (self.inner.iterations if counter is None else counter).assign_add(steps)


class TensorFlowRun(KerasRun):
    """Eagerly, in a `tf.function`, under XLA, or through `model.fit`."""

    @property
    def tf(self) -> Any:
        return self.adapter.backend

    def tensor(self, values: np.ndarray) -> Any:
        return self.tf.constant(values.astype(self.tf.as_dtype(self.scenario.dtype).as_numpy_dtype))

    def variable(self, values: np.ndarray, name: str) -> Any:
        if self.adapter.is_keras_3:
            return super().variable(values, name)
        return self.tf.Variable(self.tensor(values), name=name)

    def read(self) -> list[np.ndarray]:
        return [param.numpy() for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor in zip(self.params, tensors):
            (param.value if self.adapter.is_keras_3 else param).assign(self.tensor(tensor), read_value=False)

    def gradient(self, gradient: Any) -> Any:
        if not isinstance(gradient, Sparse):
            return self.tensor(gradient)
        rows, shape = self.tf.constant(gradient.rows, "int32"), self.tf.constant(gradient.dense.shape)
        return self.tf.IndexedSlices(self.tensor(gradient.values), rows, shape)

    def apply(self, gradients: list[Any]) -> None:
        if self.mode in ("function", "xla") and not self.traced:
            self.traced = self.tf.function(super().apply, jit_compile=self.mode == "xla", autograph=False)
        (self.traced or super().apply)(gradients)

    def loop(self) -> None:
        if self.mode == "fit":
            self.fit()
        elif self.mode == "function" and self.scenario.steps > _MANY:
            self.loop_in_graph()
        else:
            super().loop()

    def loop_in_graph(self) -> None:
        """All steps in one call, as `steps_per_execution` takes them."""
        tf, scenario, shapes = self.tf, self.scenario, [param.shape for param in self.params]
        lanes = np.arange(len(scenario.theta0)) if scenario.lanes is None else scenario.lanes
        self.schedules = self.rates() if self.is_recipe else {}

        def tensors(block: np.ndarray, k: Any) -> list[Any]:
            parts = tf.split(
                tf.gather(self.tensor(block)[k], lanes), [int(np.prod(shape)) for shape in shapes]
            )
            return [tf.reshape(part, shape) for part, shape in zip(parts, shapes)]

        def step(k: Any) -> Any:
            if scenario.thetas is not None:
                for param, tensor in zip(self.params, tensors(scenario.thetas, k)):
                    param.assign(tensor)
            if scenario.lr is not None:
                rate = self.inner.learning_rate
                rate.assign(tf.constant(scenario.lr, rate.dtype)[k])
            scale = self.optimizer.scale_loss if self.adapter.is_keras_3 else tf.identity
            KerasRun.apply(self, [scale(gradient) for gradient in tensors(scenario.gradients, k)])
            return tf.concat([tf.reshape(param, [-1]) for param in self.params], 0)

        each = functools.partial(tf.map_fn, step, parallel_iterations=1, fn_output_signature=scenario.dtype)
        self.thetas = tf.function(lambda: each(tf.range(scenario.steps)), autograph=False)().numpy()

    def fit(self) -> None:
        scenario, run = self.scenario, self
        if scenario.missing or scenario.rows or scenario.overflows or scenario.resume:
            raise Unsupported("the `fit` path takes only dense gradients, with no events")

        class Hooks(self.keras.callbacks.Callback):  # type: ignore[name-defined]
            def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
                run.before(batch)

            def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
                run.after()

        # The model's output is x · θ, so the gradient of a one-row batch is that row.
        model = self.adapter.holder(self.params, scenario.dtype) if self.is_recipe else self.model
        assert model
        model.compile(self.optimizer, lambda _, output: output)
        rows = self.tensor(scenario.gradients[:, slice(None) if scenario.lanes is None else scenario.lanes])
        batches = self.tf.data.Dataset.from_tensor_slices((rows[:, None], rows[:, None, :1]))
        model.fit(batches, callbacks=[Hooks()], shuffle=False, verbose=0)

    def tabulate(self, schedule: Any, steps: int) -> Any:
        def rate(step: Any) -> Any:
            return self.tf.cast(schedule(step), "float64")

        each = functools.partial(self.tf.map_fn, rate, fn_output_signature="float64")
        return self.tf.function(lambda: each(self.tf.range(steps, dtype="int64")))().numpy()

    def checkpoint(self, file: str) -> None:
        self.tf.train.Checkpoint(optimizer=self.optimizer, params=self.params).write(file)
        self.build(self.read())
        self.tf.train.Checkpoint(optimizer=self.optimizer, params=self.params).read(file).expect_partial()


class JaxRun(KerasRun):
    """Eagerly, or with `stateless_apply` under `jit`, as `model.fit` does."""

    def build(self, tensors: list[np.ndarray]) -> None:
        self.adapter.backend.config.update("jax_enable_x64", self.scenario.dtype == "float64")
        super().build(tensors)

    def apply(self, gradients: list[Any]) -> None:
        if self.mode != "jit":
            return super().apply(gradients)
        self.traced = self.traced or self.adapter.backend.jit(self.optimizer.stateless_apply)
        state, params = (
            [v.value for v in variables] for variables in (self.optimizer.variables, self.params)
        )
        params, state = self.traced(state, gradients, params)
        for variable, value in zip([*self.params, *self.optimizer.variables], [*params, *state]):
            variable.assign(value)


class TorchRun(KerasRun):
    """Keras's own foreach code for torch."""

    def read(self) -> list[np.ndarray]:
        return [param.value.detach().cpu().double().numpy() for param in self.params]

    def apply(self, gradients: list[Any]) -> None:
        given = [(g, g.clone()) for g in gradients if g is not None]
        with self.adapter.backend.no_grad():
            super().apply(gradients)
        self.altered = self.altered or not all(now.equal(then) for now, then in given)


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

    def versions(self) -> dict[str, str]:
        modules = [self.backend_name, self.package]
        return {name: str(importlib.import_module(name).__version__) for name in modules}

    def targets(self) -> dict[str, Any]:
        if self.backend_name != os.environ.get("KERAS_BACKEND", self.backend_name):
            return {}  # Keras 2 has one backend
        found = members(self.prefix, self.keras, _MODULES)
        abstract = (*self.bases, self.schedule_base)
        return {
            name: target for name, target in found.items() if self.owns(target) and target not in abstract
        }

    def owns(self, thing: Any) -> bool:
        # Keras 2's LossScaleOptimizer only picks one of the classes that are optimizers.
        wraps = (
            inspect.isclass(thing)
            and hasattr(thing, "get_scaled_loss")
            and thing.__module__.startswith(self.package)
        )
        return wraps or is_a(thing, (*self.bases, self.schedule_base))

    def sample(self, recipe: Recipe) -> Any:
        model = self.model(2, "float32")
        return recipe(model, model.weights)[0]

    def describe(self, target: Any) -> Info:
        framework = "tensorflow" if self.prefix == "tf.keras" else self.package
        paths = self.paths()
        if is_a(target, self.schedule_base):
            return Info("schedule", framework, signatures.options(target), paths[:1], ["config"])
        resumes = ["set_weights"] + ["checkpoint"] * (self.backend_name == "tensorflow")
        if isinstance(target, Recipe):
            settings = self.start(
                target, Scenario(np.zeros(16), np.zeros((1, 16)), model_shapes(2))
            ).settings()
            options = {name: np.max(value).item() for name, value in settings.items()}
            return Info("recipe", framework, options, paths, resumes, rate="lr")
        options = signatures.options(target)
        resumes += ["model-file"] + ["weights-file"] * self.is_keras_3
        stand_ins = {**_STAND_INS, "default_optimizer": _INNER}
        return Info(
            "optimizer", framework, options, paths, resumes, stand_ins, rate=signatures.rate_option(options)
        )

    def paths(self) -> list[Path]:
        compiled = {"tensorflow": ["function", "xla", "fit"], "jax": ["jit"]}.get(self.backend_name, [])
        first = "default"
        if self.prefix == "keras" and self.by_backend:
            first, compiled = self.backend_name, [f"{self.backend_name}-{name}" for name in compiled[:1]]
        # One compiled path takes the long confirmation for all.
        traced = [Path(name, traced=True, slow=index > 0) for index, name in enumerate(compiled)]
        return [Path(first, slow=bool(traced)), *traced]

    def start(self, target: Any, scenario: Scenario) -> Any:
        if is_a(target, self.schedule_base):
            schedule = signatures.construct(target, scenario.options, {"keras": self.keras})
            if scenario.resume:
                schedule = target.from_config(schedule.get_config())
            return Rates(lambda k: schedule(self.counter(k)), scenario)
        run = {"tensorflow": TensorFlowRun, "jax": JaxRun, "torch": TorchRun}.get(self.backend_name, KerasRun)
        return run(target, scenario, self)

    @property
    def ops(self) -> Any:
        return self.keras.ops if self.is_keras_3 else self.backend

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
            "__call__": lambda _, step: take(values, ops.convert_to_tensor(step)),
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
                self.held = [
                    item
                    if hasattr(item, "shape")
                    else self.add_weight(name=f"p{i}", shape=item, initializer="zeros")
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
        ops = self.ops

        class Descent(self.bases[0]):  # type: ignore[name-defined]
            def __init__(self, learning_rate: float = 1.0) -> None:
                super().__init__(
                    name="descent",
                    **({"learning_rate": learning_rate} if ops is not None and hasattr(ops, "take") else {}),
                )
                if not hasattr(self, "_learning_rate"):
                    self._learning_rate = self._build_learning_rate(learning_rate)

            def update_step(self, gradient: Any, variable: Any, *_: Any) -> None:
                variable.assign_sub(ops.cast(self.learning_rate, variable.dtype) * gradient)

        return Descent


ADAPTER = KerasAdapter
