"""Follows a Keras optimizer's learning rate over a run: its schedule, or the callbacks that set it."""

from __future__ import annotations

import contextlib
import copy
import inspect
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import signatures
from ..reading import constants_of, plain
from ..recipe import Part
from ..tabulate import Tabulated, sampled, shortest, under_xla
from ..watch.arithmetic import is_users_function
from ..watch.frames import is_standard, is_users
from . import callbacks as rate_callbacks

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
TRAINING_HOOKS = (*_BATCH_HOOKS, "on_epoch_begin", "on_epoch_end")
_MATHS = {"numpy", "scipy", "keras", "tf_keras", "tensorflow", "jax", "optax", "torch", "matplotlib"}
_SLOW_METHODS = ("evaluate", "predict", "fit", "save", "save_weights")


def held_rate(optimizer: Any) -> Any:
    """The variable, schedule or function that an optimizer keeps as its learning rate."""
    return getattr(optimizer, "_hyper", {}).get("learning_rate", getattr(optimizer, "_learning_rate", None))


def hold_rate(optimizer: Any, rate: Any) -> None:
    """Replaces what `held_rate` returns. Unlike the public setter, this takes a schedule too."""
    if hasattr(optimizer, "_hyper"):
        optimizer._hyper["learning_rate"] = rate
    else:
        vars(optimizer)["_learning_rate"] = rate


def number(value: Any) -> float:
    """A variable, a tensor or a number as a number."""
    return shortest(value.numpy() if hasattr(value, "numpy") else value)


def tabulate(schedule: Any, counts: np.ndarray, adapter: Any) -> Tabulated:
    """A schedule's values at these counts of the optimizer."""
    backend = adapter.backend
    with contextlib.suppress(Exception):  # one that does not compile is evaluated step by step
        if adapter.backend_name == "jax":
            values = backend.jit(backend.vmap(schedule))(counts.astype("int32"))
            return Tabulated(np.asarray(values, float).ravel())
        if adapter.backend_name == "tensorflow" and len(counts) > 16:
            return Tabulated(under_xla(backend, schedule, counts))

    def at(index: int) -> Any:
        return adapter.eagerly(schedule, adapter.counter(int(counts[index])))

    return sampled(at, len(counts))


def is_built_in(thing: Any) -> bool:
    """Whether its class is one of Keras's own."""
    return type(thing).__module__.startswith(("keras.", "tf_keras."))


def parts_of(thing: Any, keras: Any) -> list[Part]:
    """A schedule, callback, regularizer or constraint by its arguments, followed by the schedules in it."""
    if inspect.isfunction(thing):
        return [Part(thing.__name__.strip("<>"), constants_of(thing))]
    values = {name: _argument(thing, name) for name in signatures.options(type(thing)) if "[" not in name}
    with contextlib.suppress(Exception):  # many a user's class has no `get_config`, or one that fails
        values.update(thing.get_config())
    arguments = {}
    for name, value in values.items():
        value = number(value) if getattr(value, "shape", None) == () and hasattr(value, "numpy") else value
        if inspect.isfunction(value):
            arguments.update(constants_of(value))
        elif not is_built_in(thing) and isinstance(value, str) and not value.isidentifier():
            continue  # a path, which may hold the date
        elif plain(value) not in (..., None) and name not in ("name", "verbose"):
            arguments[name] = plain(value)
    base = keras.optimizers.schedules.LearningRateSchedule
    inner = [
        part for value in vars(thing).values() if isinstance(value, base) for part in parts_of(value, keras)
    ]
    return [Part(type(thing).__name__, arguments), *inner]


def _argument(thing: Any, name: str) -> Any:
    return vars(thing).get(name, vars(thing).get(f"_{name}"))


def sets_the_rate(callback: Any, keras: Any) -> bool:
    """Whether a callback's code assigns to a learning rate."""
    own = [hook for name, hook in vars(callback).items() if name.startswith("on_")]  # a `LambdaCallback`'s
    return rate_callbacks.sets_the_rate(type(callback), keras) or rate_callbacks.any_sets_the_rate(own)


def outside_packages(callback: Any) -> list[str]:
    """The packages besides maths that a callback uses. Driving it could send a whole run to a tracker."""
    members = [member for kind in type(callback).__mro__ for member in vars(kind).values()]
    packages = set()
    for function in filter(is_users_function, [*vars(callback).values(), *members]):
        for thing in map(function.__globals__.get, function.__code__.co_names):
            module: Any = inspect.getmodule(thing) if inspect.isfunction(thing) else thing
            file = getattr(module, "__file__", None) if inspect.ismodule(module) else None
            if file and not is_users(file) and not is_standard(file):
                packages.add(module.__name__.partition(".")[0])
    return sorted(packages - _MATHS)


def snapshot(callback: Any) -> Any:
    """A copy of a callback that training does not change."""
    saved = copy.copy(callback)
    for name, value in vars(callback).items():
        if type(value) in (list, dict, set):
            vars(saved)[name] = copy.copy(value)
    return saved


def acts_on_batches(callback: Any, keras: Any) -> bool:
    def is_own(hook: str) -> bool:
        method = getattr(callback, hook)
        return getattr(method, "__func__", None) is not getattr(keras.callbacks.Callback, hook)

    return any(map(is_own, _BATCH_HOOKS))


class _Logs(dict):
    """Every metric is 1, and so never improves."""

    was_read = False

    def __bool__(self) -> bool:
        return True

    def __missing__(self, name: str) -> float:
        self.was_read = True
        return 1.0

    def __contains__(self, name: Any) -> bool:
        return True

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]


@dataclass
class DryFit:
    """Calls callbacks as `fit` would, with no training between the calls."""

    callbacks: Sequence[Any]
    model: Any
    optimizers: Sequence[Any]
    now: list[float]
    """Each optimizer's learning rate."""
    batches: int = 0
    rates: list[list[float]] = field(default_factory=list)
    """A row for each epoch or batch."""
    logs: _Logs = field(default_factory=_Logs)

    def run(self, epochs: int, steps: int, by_batch: bool, most: int) -> None:
        """Fills `rates`, with at most `most` rows. What a callback raises leaves the rows so far."""
        if packages := [name for callback in self.callbacks for name in outside_packages(callback)]:
            raise RuntimeError(f"it uses {packages[0]}")
        with contextlib.redirect_stdout(io.StringIO()), self.stubbed():
            for callback in self.callbacks:
                callback.set_model(self.model)
                callback.set_params({"epochs": epochs, "steps": steps or None, "verbose": 0})
                if getattr(callback, "mode", "") == "auto" and getattr(callback, "monitor_op", 0) is None:
                    callback.mode = "min"  # a metric that stays put improves in neither direction
            self._call("on_train_begin")
            for epoch in range(epochs):
                self._call("on_epoch_begin", epoch)
                if by_batch:
                    for batch in range(min(steps or most, most - len(self.rates))):
                        self._call("on_train_batch_begin", batch)
                        self.rates.append(self.now[:])
                        self.batches += 1
                        self._call("on_train_batch_end", batch)
                else:
                    self.rates.append(self.now[:])
                    self.batches += steps
                if len(self.rates) >= most:
                    return
                self._call("on_epoch_end", epoch)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments, self.logs)

    @contextlib.contextmanager
    def stubbed(self) -> Iterator[None]:
        """Gives each optimizer a rate that costs nothing to set, and keeps the model from doing any work."""
        classes = [type(optimizer) for optimizer in self.optimizers]
        members = vars(self.model) if self.model else {}
        kept = dict(members)
        members.update(dict.fromkeys(_SLOW_METHODS, _refuse), _jax_state=None)
        for index, optimizer in enumerate(self.optimizers):
            object.__setattr__(optimizer, "__class__", self._stub_class(type(optimizer), index))
        try:
            yield
        finally:
            members.clear()
            members.update(kept)
            for optimizer, original in zip(self.optimizers, classes):
                object.__setattr__(optimizer, "__class__", original)

    def _stub_class(self, original: type, index: int) -> type:
        """A subclass whose learning rate is `now[index]`, and whose iterations follow the dry run."""

        def assign(_: Any, value: Any) -> None:
            self.now[index] = float(np.float32(value))

        def set_attribute(optimizer: Any, name: str, value: Any) -> None:
            if name in ("learning_rate", "lr"):
                assign(None, value)
            else:
                original.__setattr__(optimizer, name, value)  # type: ignore[call-arg]

        def count(optimizer: Any) -> Any:
            return counter(self.batches // (getattr(optimizer, "gradient_accumulation_steps", None) or 1))

        rate = type(
            "Rate", (np.float32,), {"assign": assign, "numpy": lambda value: np.float32(float(value))}
        )
        counter = type("Count", (int,), {"numpy": lambda value: int(value)})
        reading = property(lambda _: rate(self.now[index]))
        members = {"learning_rate": reading, "lr": reading, "iterations": property(count)}
        return type(original.__name__, (original,), {**members, "__setattr__": set_attribute})


def _refuse(*_: Any, **__: Any) -> None:
    raise RuntimeError("it runs or saves the model")


def constant_rate(optimizer: Any, keras: Any) -> float | None:
    """The rate that an optimizer has now, or None if it follows a schedule."""
    held = held_rate(optimizer)
    if isinstance(held, keras.optimizers.schedules.LearningRateSchedule):
        return None
    return number(held() if callable(held) else held)
