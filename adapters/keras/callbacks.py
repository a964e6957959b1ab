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
    r"(?<!\bself)\.(learning_rate|lr)(\s*[-+*/]?=[^=]|\.assign\w*\()|(set_value|setattr)\([^)]*\b(learning_rate|lr)\b"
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
    return Info(
        "schedule", framework, options, [Path(path.name)], stand_ins=_STAND_INS, events=["second_fit"]
    )


def _losses(epochs: int, floor: float, falling: int) -> list[float]:
    """A loss that falls for so many epochs, and then stays."""
    return [floor + 1 / min(epoch + 1, falling) for epoch in range(epochs)]


class CallbackRun:
    """The one column is the rate with which each epoch trains."""

    def __init__(self, target: Any, scenario: Scenario, model: Any, keras: Any) -> None:
        self.scenario, self.optimizer = scenario, keras.optimizers.SGD(_RATE)
        model.compile(self.optimizer, "mse")
        self.callback = signatures.construct(target, scenario.options, {"keras": keras})
        self.callback.set_model(model)

    def play(self) -> Trajectory:
        steps, second = max(self.scenario.clock) + 1, self.scenario.second_fit
        if second:
            # The second starts from a higher loss, as on new data, and the first leaves the rate high.
            rates = self.fit(_losses(second, 1, second - 1)) + self.fit(_losses(steps - second, 4, 8))
        else:
            rates = self.fit(_losses(steps, 1, 4))
        return Trajectory(np.array(rates)[self.scenario.clock, None])

    def fit(self, losses: list[float]) -> list[float]:
        callback, rates = self.callback, []
        callback.set_params({"epochs": len(losses), "steps": 1, "verbose": 0})
        callback.on_train_begin({})
        for epoch, loss in enumerate(losses):
            logs = dict.fromkeys(["loss", "val_loss"], loss)
            callback.on_epoch_begin(epoch, {})
            callback.on_train_batch_begin(0, {})
            rates.append(float(self.optimizer.learning_rate.numpy()))
            callback.on_train_batch_end(0, logs)
            callback.on_epoch_end(epoch, logs)
        callback.on_train_end({})
        return rates
