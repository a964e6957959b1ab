"""Drives a Keras callback that sets the learning rate, as `fit` calls it: one epoch for each step."""

from __future__ import annotations

import inspect
import re
from typing import Any

import numpy as np

from .. import signatures
from ..scenario import Info, Path, Scenario, Trajectory

_STAND_INS = {"schedule": "lambda epoch, rate: 0.5 - epoch / 64"}
_RATE = 0.5
_SETS_THE_RATE = re.compile(
    r"\.(learning_rate|lr)(\s*[-+*/]?=[^=]|\.assign\w*\()|(set_value|setattr)\([^)]*\b(learning_rate|lr)\b"
)


def sets_the_rate(thing: Any, keras: Any) -> bool:
    """Whether `thing` is a callback class whose code assigns to a learning rate.

    Other callbacks write files or open connections, so it would not be safe to find out by running them.
    """
    if not inspect.isclass(thing) or not issubclass(thing, keras.callbacks.Callback):
        return False
    hooks = [getattr(thing, name) for name in dir(thing) if not name.startswith("__")]
    return any_sets_the_rate(hooks)


def any_sets_the_rate(functions: list[Any]) -> bool:
    for hook in filter(inspect.isfunction, functions):
        try:
            if _SETS_THE_RATE.search(inspect.getsource(hook)):
                return True
        except OSError:
            continue  # it has no source file
    return False


def describe(target: Any, framework: str, path: Path) -> Info:
    """What such a callback offers."""
    options = signatures.options(target)
    return Info("schedule", framework, options, [path], stand_ins=_STAND_INS, events=["second_fit"])


def _loss(epoch: int, is_second_fit: bool) -> float:
    """It falls for a few epochs, then stays. In a second `fit` it starts higher, as on new data."""
    return 4 + 1 / min(epoch + 1, 8) if is_second_fit else 1 + 1 / min(epoch + 1, 4)


class CallbackRun:
    """The one column is the rate with which each epoch trains."""

    def __init__(self, target: Any, scenario: Scenario, model: Any, keras: Any) -> None:
        self.scenario, self.optimizer = scenario, keras.optimizers.SGD(_RATE)
        model.compile(self.optimizer, "mse")
        self.callback = signatures.construct(target, scenario.options, {"keras": keras})
        self.callback.set_model(model)

    def play(self) -> Trajectory:
        steps, second = max(self.scenario.clock) + 1, self.scenario.second_fit
        rates = self.fit(second or steps, is_second_fit=False)
        if second:
            rates += self.fit(steps - second, is_second_fit=True)
        return Trajectory(np.array(rates)[self.scenario.clock, None])

    def fit(self, epochs: int, is_second_fit: bool) -> list[float]:
        callback, rates = self.callback, []
        callback.set_params({"epochs": epochs, "steps": 1, "verbose": 0})
        callback.on_train_begin({})
        for epoch in range(epochs):
            logs = dict.fromkeys(["loss", "val_loss"], _loss(epoch, is_second_fit))
            callback.on_epoch_begin(epoch, {})
            callback.on_train_batch_begin(0, {})
            rates.append(float(self.optimizer.learning_rate.numpy()))
            callback.on_train_batch_end(0, logs)
            callback.on_epoch_end(epoch, logs)
        callback.on_train_end({})
        return rates
