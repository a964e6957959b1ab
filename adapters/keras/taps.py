"""Puts a `Tally`'s callbacks into a Keras script's training step, on each backend."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..watch.imports import after_import
from ..watch.tally import ELEMENTS, Sample, Tally, Track, decay_of, huge_ends
from .weights import key_of

Finish = Callable[[], None]


class Taps:
    """The callbacks of one backend: after each gradient, and after each call of an optimizer."""

    never_cleared = False
    """Whether a gradient was seen to be added to that of an earlier update."""

    def __init__(self, tally: Tally, finish: Finish) -> None:
        self.tally, self.finish = tally, finish
        self.averaging: dict[str, Any] = {}
        """The decay of each moving average that the script keeps, by how it does so."""

    def signature(self, variables: Sequence[Any]) -> frozenset[Hashable]:
        """`Track.tensors`."""
        return frozenset(map(key_of, variables))

    def built(self, variables: Sequence[Any]) -> None:
        """An optimizer has been built on these variables."""

    def path(self, gradients: Sequence[Any]) -> str:
        """How the step that is being taken or traced executes."""
        return "default"

    def replicas(self) -> int:
        """Over how many replicas the optimizer still has to sum the gradients that it is given."""
        return 1

    def first(self, tensor: Any) -> Any:
        """A copy of a few elements of a tensor or variable."""
        raise NotImplementedError

    def report(self, track: Track, gradients: list[Any], *sampled: list[Any]) -> None:
        """As `jax_taps.reporter` describes."""
        raise NotImplementedError

    def arrived(self, track: Track, *fields: Any) -> None:
        self.tally.on_update(track, Sample.from_device(fields))


class JaxTaps(Taps):
    def __init__(self, tally: Tally, finish: Finish) -> None:
        super().__init__(tally, finish)
        self.jax = importlib.import_module("..jax_taps", __package__)
        self.signatures: set[frozenset[Hashable]] = set()
        self.reporters: dict[Track, Any] = {}
        self.jax.tap_gradients(tally, lambda: [*self.signatures])
        self.jax.tap_averaging(
            lambda: [*self.signatures], functools.partial(self.averaging.setdefault, "tree.map")
        )

    def signature(self, variables: Sequence[Any]) -> frozenset[Hashable]:
        return self.jax.signature(variables)

    def built(self, variables: Sequence[Any]) -> None:
        self.signatures.add(self.signature(variables))

    def path(self, gradients: Sequence[Any]) -> str:
        return "jit" if self.jax.is_traced(gradients) else "default"

    def first(self, tensor: Any) -> Any:
        return self.jax.first_elements([getattr(tensor, "value", tensor)])

    def report(self, track: Track, gradients: list[Any], *sampled: list[Any]) -> None:
        if track not in self.reporters:
            self.reporters[track] = self.jax.reporter(self.tally, track, self.jax.stopper(self.finish))
        self.reporters[track](gradients, *sampled)


class TensorFlowTaps(Taps):
    """XLA cannot call Python, so a step that asks for it runs as a plain graph while it is watched."""

    def __init__(self, tally: Tally, finish: Finish) -> None:
        super().__init__(tally, finish)
        self.tf = importlib.import_module("tensorflow")  # it may be half imported: it imports Keras
        tape = importlib.import_module("tensorflow.python.eager.backprop").GradientTape
        function = importlib.import_module("tensorflow.python.eager.def_function").Function
        gradient, create, call = tape.gradient, function.__init__, function.__call__

        @functools.wraps(gradient)
        def tapped_gradient(this: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
            gradients = gradient(this, target, sources, *args, **kwargs)
            return gradients if tally.done else self.replaced(sources, gradients)

        @functools.wraps(create)
        def created(this: Any, *args: Any, **kwargs: Any) -> None:
            this.asked_for_xla = bool(kwargs.get("jit_compile")) and not tally.done
            create(this, *args, **({**kwargs, "jit_compile": False} if this.asked_for_xla else kwargs))

        @functools.wraps(call)
        def called(this: Any, *args: Any, **kwargs: Any) -> Any:
            was_done, result = tally.done, call(this, *args, **kwargs)
            if tally.done and not was_done:
                finish()  # not in the callback, which holds one of TensorFlow's few threads
            return result

        tape.gradient, function.__init__, function.__call__ = tapped_gradient, created, called
        after_import("tensorflow.python.training.moving_averages", self.tap_moving_average)
        variables = importlib.import_module("tensorflow.python.ops.resource_variable_ops")
        self.tap_assignments(variables.ResourceVariable)

    def tap_moving_average(self, module: Any) -> None:
        apply = module.ExponentialMovingAverage.apply

        @functools.wraps(apply)
        def applied(average: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(average._decay, float):
                self.averaging.setdefault("ExponentialMovingAverage", average._decay)
            return apply(average, *args, **kwargs)

        module.ExponentialMovingAverage.apply = applied

    def tap_assignments(self, variable: Any) -> None:
        """Finds `average.assign(decay * average + (1 - decay) * weight)` in the graph that is traced."""
        assign = variable.assign

        def coefficient(term: Any) -> float:
            """That of a variable which is read and multiplied by a constant, and 0 for any other term."""
            factors = list(term.op.inputs) if term.op.type == "Mul" else []
            constants = [
                self.tf.get_static_value(f) for f in factors if f.op.type == "Const" and not f.shape.rank
            ]
            is_read = any(factor.op.type == "ReadVariableOp" for factor in factors)
            return float(constants[0]) if constants and is_read else 0.0

        @functools.wraps(assign)
        def assigned(this: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
            is_watched = self.tally.tracks and not self.tally.done
            is_sum = is_watched and hasattr(value, "op") and value.op.type == "AddV2"
            if is_sum and (decay := decay_of(*map(coefficient, value.op.inputs))):
                self.averaging.setdefault("assign", decay)
            return assign(this, value, *args, **kwargs)

        variable.assign = assigned

    def is_first_replica(self) -> bool:
        context = self.tf.distribute.get_replica_context()
        return context is None or not self.tf.get_static_value(context.replica_id_in_sync_group)

    def replicas(self) -> int:
        return int(self.tf.distribute.get_strategy().num_replicas_in_sync)

    def python(self, function: Any, inputs: list[Any]) -> Any:
        """Calls `function` when the step runs. It returns a flag."""
        if self.tf.executing_eagerly():
            return self.tf.constant(function(*inputs))
        with self.tf.device("CPU:0"):
            return self.tf.ensure_shape(self.tf.numpy_function(function, inputs, "bool"), ())

    def replaced(self, sources: Any, gradients: Any) -> Any:
        tf = self.tf
        flat = tf.nest.flatten(gradients)
        variables = [v for v in tf.nest.flatten(sources) if hasattr(v, "assign")]
        dtypes = {gradient.dtype for gradient in flat if gradient is not None}
        if not variables or not dtypes or not dtypes <= {tf.float32, tf.float64, tf.bfloat16}:
            return gradients
        tensors, tally = self.signature(variables), self.tally
        is_first = self.is_first_replica()
        flag = self.python(lambda: np.bool_(tally.on_gradient(tensors) if is_first else tally.replacing), [])
        if tf.executing_eagerly() and not flag:
            return gradients

        def huge(values: Any, size: int) -> Any:
            def made() -> Any:
                places = tf.stack([0, tf.size(values) - 1])[:size, None]
                ends = tf.constant(huge_ends(size)[:size], values.dtype)
                return tf.reshape(tf.scatter_nd(places, ends, [tf.size(values)]), tf.shape(values))

            # Unlike `where`, this passes the real gradient on without a copy.
            return tf.ensure_shape(tf.cond(flag, made, lambda: values), values.shape)

        def chosen(gradient: Any, source: Any) -> Any:
            if gradient is None or not hasattr(source, "assign") or 0 in source.shape:
                return gradient
            size = math.prod(source.shape)
            if not isinstance(gradient, tf.IndexedSlices):
                return huge(gradient, size)
            rows = gradient.indices
            is_last = tf.equal(tf.range(tf.size(rows)), tf.size(rows) - 1)
            rows = tf.where(flag, tf.cast(is_last, rows.dtype) * (source.shape[0] - 1), rows)
            return tf.IndexedSlices(huge(gradient.values, size), rows, gradient.dense_shape)

        return tf.nest.pack_sequence_as(gradients, list(map(chosen, flat, tf.nest.flatten(sources))))

    def path(self, gradients: Sequence[Any]) -> str:
        if self.tf.executing_eagerly():
            return "default"
        frame = inspect.currentframe()
        while frame:
            function = frame.f_locals.get("this") if frame.f_code.co_name == "called" else None
            if getattr(function, "asked_for_xla", False):
                return "xla"
            frame = frame.f_back
        return "function"

    def first(self, tensor: Any) -> Any:
        return self.tf.cast(self.tf.reshape(tensor, [-1])[:ELEMENTS], "float64")

    def report(self, track: Track, gradients: list[Any], *sampled: list[Any]) -> None:
        tf = self.tf
        if not self.is_first_replica():
            return
        edges = []
        for gradient in gradients:
            flat = tf.reshape(gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient, [-1])
            edges.append(tf.cast(tf.stack([flat[0], flat[-1]]), "float64"))
        *fields, found, left = (tf.concat([tf.zeros(0, "float64"), *each], 0) for each in sampled)

        def arrived(*values: Any) -> Any:
            if self.tally.done:
                self.finish()  # the script loops inside its graph
            self.arrived(track, *values)
            return np.True_

        self.python(arrived, [tf.stack(edges), *fields, tf.stack([found, left])])
        if self.tally.done and tf.executing_eagerly():
            self.finish()


class TorchTaps(Taps):
    def __init__(self, tally: Tally, finish: Finish) -> None:
        super().__init__(tally, finish)
        self.torch = importlib.import_module("torch")
        self.hooked: set[Any] = set()
        self.replacing: dict[Track, bool] = {}

    def hook(self, track: Track, variables: Sequence[Any]) -> None:
        """From its first update on, each backward pass is counted at the tensor that it reaches first."""
        reached: set[int] = set()

        def on_gradient(index: int, tensor: Any, gradient: Any) -> Any:
            if index in reached or not track.pending:
                reached.clear()
                if not track.pending and tensor.grad is not None and tensor.grad.any():
                    self.never_cleared = True
                self.replacing[track] = self.tally.on_gradient(track.tensors)
            reached.add(index)
            if not self.replacing[track] or gradient.is_sparse or gradient.dtype == self.torch.float16:
                return None
            huge = self.torch.zeros(gradient.numel(), dtype=gradient.dtype, device=gradient.device)
            huge[0], huge[-1] = huge_ends(gradient.numel())
            return huge.reshape(gradient.shape)

        for index, variable in enumerate(variables):
            variable.value.register_hook(functools.partial(on_gradient, index, variable.value))

    def first(self, tensor: Any) -> Any:
        tensor = self.torch.as_tensor(getattr(tensor, "value", tensor))
        return tensor.detach().reshape(-1)[:ELEMENTS].cpu().double().numpy().copy()

    def report(self, track: Track, gradients: list[Any], *sampled: list[Any]) -> None:
        if track not in self.hooked:
            self.hooked.add(track)
            self.hook(track, track.subject.variables)
        flat = [gradient.detach().reshape(-1) for gradient in gradients]
        edges = [[float(each[0]), float(each[-1])] for each in flat]
        *fields, found, left = (np.concatenate([np.zeros(0), *each]) for each in sampled)
        self.arrived(track, edges, *fields, [found, left])
        if self.tally.done:
            self.finish()


TAPS = {"tensorflow": TensorFlowTaps, "jax": JaxTaps, "torch": TorchTaps}
