"""Reads the recipe of a function that returns a TF v1 optimizer."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from .base import Factory
from .reading import Curves, Miniature, NotATarget, Reading, constants_of, plain_items
from .recipe import DEFAULT_STEPS, Group, Horizon, Layer, Optimizer, Part, Recipe, Schedule, Tensor
from .tabulate import BETWEEN_SAMPLES, Tabulated, sampled, shortest, under_xla


def read(factory: Factory, horizon: Horizon, run: Any) -> Reading:
    """`run` is the factory's own, on the stand-in."""
    optimizer, attribute = run.inner, run.rate_attribute
    rate = getattr(optimizer, attribute)
    for item in run.returned if type(run.returned) in (tuple, list) else ():
        if not any(item is used for used in (optimizer, rate, run.global_step, None)):
            name = getattr(item, "__name__", type(item).__name__)
            raise NotATarget(f"it also returned `{name}`, which its optimizer does not use")

    options, curves, following = run.settings(), Curves(), {}
    unread: list[str] = []
    if callable(rate):
        rates = _rates(rate, run.global_step, horizon.steps or DEFAULT_STEPS)
        if rates.is_sampled:
            unread.append(BETWEEN_SAMPLES)
        options["lr"], curve = curves.add(rates.values)
        following = {} if curve is None else {"lr": curve}
    options["lr"] = peak = shortest(options["lr"])
    schedule = Schedule([_part(rate)], "update", curves.curves) if callable(rate) else Schedule()

    def unscheduled(params: Any) -> Any:
        made = factory(params, params)[0]
        setattr(made, attribute, peak)
        return made

    every = list(range(len(run.params)))
    described = Optimizer(type(optimizer).__name__, [Group(every, options, following)], schedule=schedule)
    recipe = Recipe("tensorflow", list(map(_tensor, run.params)), [described], stand_in=True, unread=unread)
    miniature = Miniature(factory, every, unscheduled=Factory(unscheduled))
    return Reading(recipe, "tf.compat.v1.train", [miniature], [optimizer])


def _rates(rate: Any, global_step: Any, steps: int) -> Tabulated:
    """The learning rate at each step."""

    def at(step: Any) -> Any:
        global_step.assign(step)
        return rate()

    try:
        return Tabulated(under_xla(tf, at, np.arange(steps)))
    except Exception:  # it branches in Python
        return sampled(at, steps)


def _tensor(variable: Any) -> Tensor:
    name = variable.name.partition(":")[0]
    layer: Layer = "norm" if name.startswith("norm/") else "linear"
    role: Any = "bias" if name.endswith(("bias", "beta")) else "weight"
    return Tensor(name, list(np.shape(variable)), variable.dtype.name, layer, role)


def _part(rate: Any) -> Part:
    """TF v1's decay functions bind a Keras schedule to the global step."""
    function = rate.func if isinstance(rate, functools.partial) else rate
    if not hasattr(function, "get_config"):
        return Part(getattr(function, "__name__", type(function).__name__).strip("<>"), constants_of(rate))
    config = {
        name: [shortest(item) for item in value] if isinstance(value, (list, tuple)) else value
        for name, value in function.get_config().items()
    }
    config.pop("name", None)
    return Part(type(function).__name__, plain_items(config))
