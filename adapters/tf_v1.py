"""tf.compat.v1.train: optimizers eagerly and in a graph session, and the decay functions."""

from __future__ import annotations

import inspect
import os
import tempfile
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from . import signatures, tf_v1_factory
from .base import Adapter, Factory, Rates, Run, Sparse, is_a, members
from .reading import Reading
from .recipe import Horizon
from .scenario import Info, Path, Scenario, Unsupported, model_shapes

v1 = tf.compat.v1
_INNER = "tf.compat.v1.train.MomentumOptimizer(0.125, 0.5)"
_STAND_INS = {
    "opt": _INNER,
    "global_step": "global_step",
    "x": "global_step",
    "loss_scale": "'dynamic'",
}
_NAMES = ["hidden/kernel", "hidden/bias", "norm/gamma", "norm/beta", "output/kernel", "output/bias"]


def _value(thing: Any) -> Any:
    thing = thing() if callable(thing) else thing
    return thing.numpy().item() if hasattr(thing, "numpy") else thing


class EagerRun(Run):
    events: ClassVar = {"scheduled", "changes", "missing", "rows", "overflows", "resume"}

    def __init__(self, target: Any, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        self.dtype = tf.as_dtype(scenario.dtype).as_numpy_dtype
        self.now: dict[str, float] = {}
        self.build(scenario.split(scenario.theta0))

    def dial(self, option: str) -> Any:
        """What to hand the constructor for an option that changes."""
        return lambda: self.now.get(option, 1.0)

    def build(self, tensors: list[np.ndarray]) -> None:
        scenario = self.scenario
        self.params = [tf.Variable(t.astype(self.dtype), name=name) for t, name in zip(tensors, _NAMES)]
        self.global_step = tf.Variable(0, dtype="int64", trainable=False, name="global_step")
        rate = self.dial("lr")
        if scenario.scheduled and scenario.lr is not None:
            table = scenario.lr.astype("float32")
            rate = lambda: tf.gather(table, self.global_step)  # noqa: E731
        if self.is_recipe:
            v1.get_collection_ref(v1.GraphKeys.GLOBAL_STEP)[:] = [self.global_step]
            self.returned = self.target.make(self.params, list(self.params))
            self.optimizer = self.returned[0] if type(self.returned) in (tuple, list) else self.returned
            self.rate_attribute = "_lr" if hasattr(self.optimizer, "_lr") else "_learning_rate"
            if scenario.lr is not None:
                setattr(self.optimizer, self.rate_attribute, rate)
        else:
            flat = {
                **signatures.with_rate(self.target, scenario, rate),
                **{k: self.dial(k) for k in scenario.changes},
            }
            namespace = {"tf": tf, "global_step": self.global_step, "inner": scenario.inner}
            self.optimizer = signatures.construct(self.target, signatures.with_inner(flat, _INNER), namespace)
        if hasattr(self.optimizer, "get_chief_queue_runner"):
            raise Unsupported("its steps wait for the queue runners of a cluster")
        self.inner = self.optimizer
        if scenario.overflows:
            self.optimizer = v1.mixed_precision.MixedPrecisionLossScaleOptimizer(self.optimizer, "dynamic")

    def read(self) -> list[np.ndarray]:
        return [param.numpy() for param in self.params]

    def write(self, tensors: list[np.ndarray]) -> None:
        for param, tensor in zip(self.params, tensors):
            param.assign(tensor.astype(self.dtype), read_value=False)

    def set(self, option: str, value: float) -> None:
        self.now[option] = value

    def step(self, gradients: list[Any]) -> None:
        self.apply(gradients, lambda values: tf.constant(values))

    def loop(self) -> None:
        scenario = self.scenario
        if scenario.counts is None or scenario.rows:
            return super().loop()
        # A recipe's whole run is long, and an eager step is ten times as slow.
        rate = tf.Variable(0.0, dtype="float64")
        if scenario.lr is not None:
            setattr(self.optimizer, self.rate_attribute, rate.read_value)

        def tensors(row: Any) -> list[Any]:
            parts = tf.split(row, [int(np.prod(param.shape)) for param in self.params])
            return [tf.reshape(part, param.shape) for part, param in zip(parts, self.params)]

        @tf.function(autograph=False)
        def step(theta: Any, gradient: Any, lr: Any) -> Any:
            for variable, value in zip([rate, *self.params], [lr, *tensors(theta)]):
                variable.assign(value)
            self.optimizer.apply_gradients(list(zip(tensors(gradient), self.params)), self.global_step)
            return tf.concat([tf.reshape(param, [-1]) for param in self.params], 0)

        assert scenario.thetas is not None
        rates = np.zeros(scenario.steps) if scenario.lr is None else scenario.lr
        for k, gap in enumerate(np.diff(scenario.counts, prepend=-1) - 1):
            if gap:
                self.skip(int(gap))
            self.thetas.append(step(scenario.thetas[k], scenario.gradients[k], rates[k, ...]).numpy())

    def apply(self, gradients: list[Any], tensor: Any) -> Any:
        given = [
            tf.IndexedSlices(tensor(g.values.astype(self.dtype)), tensor(g.rows), tf.constant(g.dense.shape))
            if isinstance(g, Sparse)
            else None
            if g is None
            else tensor(g.astype(self.dtype))
            for g in gradients
        ]
        return self.optimizer.apply_gradients(list(zip(given, self.params)), self.global_step)

    def settings(self) -> dict[str, Any]:
        names = signatures.options(type(self.inner)).keys() - {"learning_rate"}
        values = {name: _value(getattr(self.inner, "_" + name, None)) for name in sorted(names)}
        return {
            **signatures.numbers(values),
            "lr": float(_value(getattr(self.inner, self.rate_attribute))),
        }

    def rates(self) -> dict[str, np.ndarray]:
        steps, rate = self.scenario.steps, getattr(self.inner, self.rate_attribute)
        settings = {name: np.full((steps, 1), float(value)) for name, value in self.settings().items()}

        def at(step: Any) -> Any:
            self.global_step.assign(step)
            return tf.cast(rate(), "float64")

        if callable(rate):
            each = tf.function(lambda: tf.map_fn(at, tf.range(steps, dtype="int64"), "float64", 1))
            settings["lr"] = each().numpy()[:, None]
        return settings

    def skip(self, steps: int) -> None:
        self.global_step.assign_add(steps)
        # Adam counts its steps as the powers of its betas.
        for index, power in enumerate(getattr(self.inner, "_get_beta_accumulators", tuple)(), 1):
            power.assign(power * _value(getattr(self.inner, f"_beta{index}")) ** steps)

    def resume(self, method: str) -> None:
        def checkpoint() -> Any:
            return tf.train.Checkpoint(optimizer=self.optimizer, params=self.params, step=self.global_step)

        # The file is read only in the next step, which makes the state, so the folder must outlive this.
        self.folder = tempfile.TemporaryDirectory()
        file = checkpoint().write(os.path.join(self.folder.name, "saved"))
        self.build(self.read())
        self.restored = checkpoint().read(file).expect_partial()


class GraphRun(EagerRun):
    """Feeds placeholders to one training op for each pattern of missing gradients."""

    def build(self, tensors: list[np.ndarray]) -> None:
        self.graph, self.dials, self.ops = tf.Graph(), {}, {}  # type: ignore[var-annotated]
        self.tensors = tensors
        with self.graph.as_default():
            super().build(tensors)
            for k in sorted({0, *self.scenario.missing}):
                self.training_op(self.gradients(k))
            self.session = v1.Session(config=_session_config())
            self.initializer = v1.global_variables_initializer()
            self.session.run(self.initializer)

    def dial(self, option: str) -> Any:
        self.dials[option] = v1.placeholder_with_default(1.0, ())
        return self.dials[option]

    def training_op(self, gradients: list[Any]) -> Any:
        pattern = tuple(g is None for g in gradients)
        if pattern not in self.ops:
            holes = []

            def hole(values: np.ndarray) -> Any:
                holes.append(v1.placeholder(values.dtype, values.shape))
                return holes[-1]

            # Reading θ in the same call as the step halves the calls, which cost more than the ops.
            with self.graph.as_default(), tf.control_dependencies([self.apply(gradients, hole)]):
                theta = tf.concat([tf.reshape(param.read_value(), [-1]) for param in self.params], 0)
            self.ops[pattern] = theta, holes
        return self.ops[pattern]

    def read(self) -> list[np.ndarray]:
        return [self.theta]

    def write(self, tensors: list[np.ndarray]) -> None:
        loads = [param.initializer for param in self.params]
        self.session.run(loads, {load.inputs[1]: tensor for load, tensor in zip(loads, tensors)})

    def step(self, gradients: list[Any]) -> None:
        op, holes = self.training_op(gradients)
        values = [
            v
            for g in gradients
            if g is not None
            for v in ((g.values, g.rows) if isinstance(g, Sparse) else [g])
        ]
        dials = {self.dials[option]: value for option, value in self.now.items()}
        self.theta = self.session.run(op, {**dict(zip(holes, values)), **dials})

    def restart(self, scenario: Scenario) -> bool:
        self.session.run(self.initializer)
        self.scenario, self.thetas, self.now = scenario, [], {}
        self.write(scenario.split(scenario.theta0))
        return True

    def resume(self, method: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            with self.graph.as_default():
                file = v1.train.Saver().save(
                    self.session, os.path.join(folder, "saved"), write_meta_graph=False
                )
            self.session.close()
            self.build(self.tensors)
            with self.graph.as_default():
                v1.train.Saver().restore(self.session, file)


def _session_config() -> Any:
    return v1.ConfigProto(inter_op_parallelism_threads=-1)  # run in the calling thread: the ops are tiny


class V1Descent(v1.train.Optimizer):  # type: ignore[name-defined]
    def __init__(self, learning_rate: Any) -> None:
        super().__init__(False, "descent")
        self.rate = learning_rate

    def _resource_apply_dense(self, gradient: Any, variable: Any) -> Any:
        rate = self.rate() if callable(self.rate) else self.rate
        return variable.assign_sub(tf.cast(rate, gradient.dtype) * gradient)


def _is_schedule(target: Any) -> bool:
    if not inspect.isfunction(target):
        return False
    names = inspect.signature(target).parameters
    return "boundaries" in names or ("learning_rate" in names and "global_step" in names)


class V1Adapter(Adapter):
    def versions(self) -> dict[str, str]:
        return {"tensorflow": tf.__version__}

    def targets(self) -> dict[str, Any]:
        found = members("tf.compat.v1.train", v1.train, ["", "experimental"])
        return {
            k: v
            for k, v in found.items()
            if (self.owns(v) or _is_schedule(v)) and v is not v1.train.Optimizer
        }

    def owns(self, thing: Any) -> bool:
        return is_a(thing, v1.train.Optimizer)

    def sample(self, recipe: Factory) -> Any:
        return EagerRun(recipe, _BLANK).optimizer

    def read(self, factory: Factory, horizon: Horizon) -> Reading:
        return tf_v1_factory.read(factory, horizon, EagerRun(factory, _BLANK))

    def describe(self, target: Any) -> Info:
        if isinstance(target, Factory):
            options = EagerRun(target, _BLANK).settings()
            return Info("recipe", "tensorflow", options, [Path("default")], ["checkpoint"], rate="lr")
        options = signatures.options(target)
        if _is_schedule(target):
            return Info("schedule", "tensorflow", options, [Path("default")], stand_ins=_STAND_INS)
        paths, rate = (
            [Path("default", slow=True, trains=False), Path("graph", traced=True)],
            signatures.rate_option(options),
        )
        inner = signatures.inner_options(target, _STAND_INS, _INNER, v1.train.MomentumOptimizer)
        return Info(
            "optimizer", "tensorflow", options, paths, ["checkpoint"], _STAND_INS, rate=rate, inner=inner
        )

    def start(self, target: Any, scenario: Scenario) -> Any:
        if not _is_schedule(target):
            return (GraphRun if scenario.path == "graph" else EagerRun)(target, scenario)
        step = tf.Variable(0, dtype="int64")
        rate = signatures.construct(target, scenario.options, {"tf": tf, "global_step": step})

        def at(k: int) -> Any:
            step.assign(k)
            return rate()

        if at(1) != at(1):  # it draws noise; seeding empties the kernel cache, so do it only now
            tf.random.set_seed(0)
        return Rates(at, scenario)

    def control(self) -> Any:
        return V1Descent


_BLANK = Scenario(np.zeros(16), np.zeros((1, 16)), model_shapes(2))
ADAPTER = V1Adapter
