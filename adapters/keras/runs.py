"""Takes the steps of a Keras optimizer, on each backend and path."""

from __future__ import annotations

import functools
import os
import tempfile
from typing import Any, ClassVar

import numpy as np

from .. import signatures
from ..base import Run, Sparse
from ..scenario import Scenario, Unsupported

INNER = "keras.optimizers.SGD(0.125, momentum=0.5)"
"""What a wrapper is given."""
_MODES = {"tensorflow-function": "function", "jax-jit": "jit"}
"""How a step is compiled on the paths that also name a backend."""
_LOSS_SCALE = 8.0
_MANY = 100


def parameter_name(index: int) -> str:
    """The suffix lets a part of the name pick one out. "0" would not: TensorFlow ends each name in ":0"."""
    return f"p{index}_w"


class KerasRun(Run):
    """Steps with `apply_gradients`. A subclass for each backend supplies the tensors."""

    events: ClassVar = {"scheduled", "changes", "missing", "rows", "overflows", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario, adapter: Any) -> None:
        super().__init__(target, scenario)
        self.adapter, self.keras = adapter, adapter.keras
        self.fresh_state: list[np.ndarray] | None = None
        """On a compiled path, the optimizer's variables before its first step."""
        self.mode = _MODES.get(scenario.path, scenario.path)
        if self.mode in ("function", "xla", "fit", "jit") and scenario.changes:
            raise Unsupported("a traced step fixes every option but the rate")
        self.build(scenario.split(scenario.theta0))

    @property
    def dtypes(self) -> list[str]:
        """Each parameter's."""
        return self.scenario.dtypes or [self.scenario.dtype] * max(1, len(self.scenario.shapes))

    def tensor(self, values: np.ndarray, dtype: str = "") -> Any:
        return self.keras.ops.convert_to_tensor(values, dtype or self.scenario.dtype)

    def variable(self, values: np.ndarray, name: str, dtype: str = "") -> Any:
        return self.keras.Variable(self.tensor(values, dtype), dtype=dtype or self.scenario.dtype, name=name)

    def make(self, tensors: list[np.ndarray]) -> None:
        """Makes the parameters and the optimizer."""
        scenario = self.scenario
        self.model: Any = None
        if self.mode == "fit" or scenario.resume in ("model-file", "weights-file"):
            if scenario.dtypes:
                raise Unsupported("its model has one dtype")
            self.model = self.adapter.holder([list(tensor.shape) for tensor in tensors], scenario.dtype)
            self.params = self.model.weights
            self.write(tensors)
        else:
            self.params = [self.variable(t, parameter_name(i), self.dtypes[i]) for i, t in enumerate(tensors)]
        if scenario.constrained:
            # Keras 2 lets only a variable's constructor set it.
            name = "constraint" if self.adapter.is_keras_3 else "_constraint"
            setattr(self.params[0], name, self.keras.constraints.MaxNorm(0.25))
        rate = self.adapter.table(scenario.lr) if scenario.scheduled else None
        flat = signatures.with_inner(signatures.with_rate(self.target, scenario, rate), INNER)
        namespace = {"keras": self.keras, "inner": scenario.inner}
        self.optimizer = signatures.construct(self.target, flat, namespace)

    def build(self, tensors: list[np.ndarray]) -> None:
        self.make(tensors)
        scenario, keras = self.scenario, self.keras
        self.inner = self.optimizer
        if scenario.call_before:
            self.call(*scenario.call_before)
        if scenario.overflows:
            self.optimizer = keras.mixed_precision.LossScaleOptimizer(self.inner, initial_scale=_LOSS_SCALE)
        self.prepare()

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
        # A wrapper of Keras 2 does not list its own variables.
        lists_its_state = self.adapter.is_keras_3 or not hasattr(self.optimizer, "inner_optimizer")
        if self.mode in ("function", "xla", "jit") and not self.thetas and lists_its_state:
            self.fresh_state = [np.array(variable.numpy()) for variable in self.state()]

    def state(self) -> list[Any]:
        """The optimizer's variables."""
        variables = self.optimizer.variables
        return variables() if callable(variables) else variables

    def restart(self, scenario: Scenario) -> bool:
        if self.fresh_state is None or len(self.state()) != len(
            self.fresh_state
        ):  # a step may have made more
            return False
        for variable, value in zip(self.state(), self.fresh_state):
            variable.assign(value)
        self.scenario, self.thetas, self.seen = scenario, [], []
        return True

    def call(self, method: str, argument: str) -> None:
        # Ahead of a run, a method picks parameters out, in any order. During one, it acts on all as built.
        given = self.params if self.thetas else self.params[::-1]
        if argument in signatures.NAME_LISTS:
            given = [parameter_name(0)[1:]]  # only a part of the name, as "bias" is in a model
        getattr(self.inner, method)(**{argument: given} if argument else {})

    def read(self) -> list[np.ndarray]:
        return [self.keras.ops.convert_to_numpy(param) for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor, dtype in zip(self.params, tensors, self.dtypes):
            param.assign(self.tensor(tensor, dtype))

    def set(self, option: str, value: float) -> None:
        setattr(self.inner, "learning_rate" if option == "lr" else option, value)

    def gradient(self, gradient: Any, dtype: str) -> Any:
        # These backends hand Keras a dense gradient for an embedding.
        return self.tensor(gradient.dense if isinstance(gradient, Sparse) else gradient, dtype)

    def step(self, gradients: list[Any]) -> None:
        if self.adapter.is_keras_3 and (scale := float(self.optimizer.scale_loss(1.0))) != 1:
            gradients = [None if g is None else g * scale for g in gradients]  # Keras 2 takes them unscaled
        self.apply(
            [None if g is None else self.gradient(g, dtype) for g, dtype in zip(gradients, self.dtypes)]
        )

    def apply(self, gradients: list[Any]) -> None:
        self.optimizer.apply_gradients([pair for pair in zip(gradients, self.params) if pair[1].trainable])

    def resume(self, method: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if method == "set_weights":
                values = [np.array(variable.numpy()) for variable in self.state()]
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

    @property
    def counter(self) -> Any:
        counter = getattr(self.inner, "_iterations", None)
        return self.inner.iterations if counter is None else counter

    def jump(self, steps: int) -> None:
        self.counter.assign_add(steps)


class TensorFlowRun(KerasRun):
    """Eagerly, in a `tf.function`, under XLA, or through `model.fit`."""

    @property
    def tf(self) -> Any:
        return self.adapter.backend

    def tensor(self, values: np.ndarray, dtype: str = "") -> Any:
        return self.tf.constant(values.astype(self.tf.as_dtype(dtype or self.scenario.dtype).as_numpy_dtype))

    def variable(self, values: np.ndarray, name: str, dtype: str = "") -> Any:
        if self.adapter.is_keras_3:
            return super().variable(values, name, dtype)
        return self.tf.Variable(self.tensor(values, dtype), name=name)

    def read(self) -> list[np.ndarray]:
        return [param.numpy() for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor, dtype in zip(self.params, tensors, self.dtypes):
            variable = param.value if self.adapter.is_keras_3 else param
            variable.assign(self.tensor(tensor, dtype), read_value=False)

    def gradient(self, gradient: Any, dtype: str) -> Any:
        if not isinstance(gradient, Sparse):
            return self.tensor(gradient, dtype)
        rows, shape = self.tf.constant(gradient.rows, "int32"), self.tf.constant(gradient.dense.shape)
        return self.tf.IndexedSlices(self.tensor(gradient.values, dtype), rows, shape)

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

        def tensors(block: np.ndarray, k: Any) -> list[Any]:
            parts = tf.split(
                tf.gather(self.tensor(block)[k], lanes), [int(np.prod(shape)) for shape in shapes]
            )
            return [tf.reshape(part, shape) for part, shape in zip(parts, shapes)]

        def step(k: Any) -> Any:
            if scenario.counts is not None:
                self.counter.assign(tf.constant(scenario.counts, self.counter.dtype)[k])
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
        model = self.model or self.adapter.holder(self.params, scenario.dtype)
        model.compile(self.optimizer, lambda _, output: output)
        rows = self.tensor(scenario.gradients[:, slice(None) if scenario.lanes is None else scenario.lanes])
        batches = self.tf.data.Dataset.from_tensor_slices((rows[:, None], rows[:, None, :1]))
        model.fit(batches, callbacks=[Hooks()], shuffle=False, verbose=0)

    def checkpoint(self, file: str) -> None:
        self.tf.train.Checkpoint(optimizer=self.optimizer, params=self.params).write(file)
        self.build(self.read())
        self.tf.train.Checkpoint(optimizer=self.optimizer, params=self.params).read(file).expect_partial()


class JaxRun(KerasRun):
    """Eagerly, or with `stateless_apply` under `jit`, as `model.fit` does."""

    def build(self, tensors: list[np.ndarray]) -> None:
        self.adapter.backend.config.update("jax_enable_x64", "float64" in self.dtypes)
        super().build(tensors)

    def apply(self, gradients: list[Any]) -> None:
        if self.mode != "jit":
            return self.adapter.eagerly(super().apply, gradients)
        self.traced = self.traced or self.adapter.backend.jit(self.optimizer.stateless_apply)
        state, params = (
            [v.value for v in variables] for variables in (self.optimizer.variables, self.params)
        )
        params, state = self.traced(state, gradients, params)
        for variable, value in zip([*self.params, *self.optimizer.variables], [*params, *state]):
            variable.assign(value)


class TorchBackendRun(KerasRun):
    """Keras's own foreach code for torch."""

    def read(self) -> list[np.ndarray]:
        return [param.value.detach().cpu().double().numpy() for param in self.params]

    def apply(self, gradients: list[Any]) -> None:
        given = [(g, g.clone()) for g in gradients if g is not None]
        with self.adapter.backend.no_grad():
            super().apply(gradients)
        self.altered = self.altered or not all(now.equal(then) for now, then in given)


RUNS = {"tensorflow": TensorFlowRun, "jax": JaxRun, "torch": TorchBackendRun}
