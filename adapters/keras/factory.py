"""Reads what a user's function returns: optimizers or a compiled model, and perhaps callbacks."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any

from ..base import Factory
from ..reading import NotATarget, Reading
from ..recipe import Horizon
from . import rates
from .reader import FitArguments, KerasReader, TrainedOptimizer, loss_scaling_of
from .weights import models_of, weights_of


def _items(made: Any) -> Iterator[Any]:
    if type(made) in (tuple, list, dict):
        for item in made.values() if type(made) is dict else made:
            yield from _items(item)
    elif made is not None:
        yield made


def _optimizers(items: list[Any], adapter: Any) -> list[Any]:
    """Those that were returned, and those of the models."""
    found = [item for item in items if isinstance(item, adapter.bases)]
    for model in items:
        if isinstance(model, adapter.keras.Model):
            members = [value for name, value in vars(model).items() if name != "optimizer"]
            own = [value for value in members if isinstance(value, adapter.bases)]
            # A model that trains with optimizers of its own still gets a default one from `compile`.
            found += own or filter(None, [getattr(model, "optimizer", None)])
    inner = [getattr(optimizer, "inner_optimizer", None) for optimizer in found]
    return list({id(each): each for each in found if not any(each is other for other in inner)}.values())


@contextlib.contextmanager
def _fresh_names(adapter: Any) -> Iterator[None]:
    """Layers are numbered as in a new process, whatever this one has built before."""
    if not adapter.is_keras_3:
        adapter.keras.backend.reset_uids()
        yield
        return
    state = importlib.import_module("keras.src.backend.common.global_state")
    before = state.get_global_attribute("object_name_uids")
    state.set_global_attribute("object_name_uids", collections.defaultdict(int))
    try:
        yield
    finally:
        state.set_global_attribute("object_name_uids", before)


def sample(factory: Factory, adapter: Any) -> Any:
    """The first optimizer that it returns or, failing that, whatever it returns."""
    model = adapter.model(2, "float32")
    made = factory.make(model, model.weights)
    return next(iter(_optimizers([*_items(made), model], adapter)), made)


def read(factory: Factory, horizon: Horizon, adapter: Any) -> Reading:
    keras, stand_in = adapter.keras, adapter.model(2, "float32")
    with _fresh_names(adapter):
        items = list(_items(factory.make(stand_in, stand_in.weights)))
    optimizers = _optimizers(items, adapter) or _optimizers([stand_in], adapter)
    models = [item for item in items if isinstance(item, keras.Model)]
    built = [variable for optimizer in optimizers for variable in _built_on(optimizer)]
    models = models or (models_of(built, keras) if built else [stand_in])
    trained = [
        TrainedOptimizer(inner, variables, rates.constant_rate(inner, keras))
        for optimizer in optimizers
        for inner, variables in _unwrapped(optimizer, _variables_of(optimizer, models, len(optimizers)))
    ]
    callbacks = [item for item in items if isinstance(item, keras.callbacks.Callback)]
    used = [*optimizers, *models, *callbacks, *(rates.held_rate(each.optimizer) for each in trained)]
    for item in items:
        if not any(item is other for other in used) and not isinstance(item, adapter.bases):
            name = getattr(item, "__name__", type(item).__name__)
            raise NotATarget(f"it also returned `{name}`, which is no callback, and which no optimizer uses")
    model = models[0] if models else stand_in
    if getattr(model, "optimizer", None) is None:
        model.optimizer = optimizers[0]  # where a callback looks for it
    reader = KerasReader(adapter, horizon, weights_of(models, built), FitArguments(model, callbacks))
    if reader.setters and all(each.rate is None for each in trained):
        name = type(reader.setters[0]).__name__
        raise NotATarget(
            f"{name} cannot be driven: Keras lets no callback set a rate that follows a schedule"
        )
    for callback in callbacks:
        if callback not in reader.setters and not type(callback).__module__.startswith(adapter.package):
            reader.unread.append(f"the callback {type(callback).__name__}, which sets no learning rate")
    scaled = [loss_scaling_of(each) for each in optimizers if hasattr(each, "dynamic_growth_steps")]
    reading = reader.read(trained, next(iter(scaled), None), stand_in=model is stand_in)
    if model is stand_in:
        excludes = any(hasattr(each.optimizer, "_exclude_from_weight_decay") for each in trained)
        selects = excludes or len(trained) > 1 or len(trained[0].variables) < len(stand_in.weights)
        reading.recipe = dataclasses.replace(reading.recipe, selects=selects)
    if reader.failure:
        raise NotATarget(reader.failure)
    return reading


def _built_on(optimizer: Any) -> list[Any]:
    return list(getattr(optimizer, "_trainable_variables", ()))


def _variables_of(optimizer: Any, models: list[Any], optimizers: int) -> list[Any]:
    if _built_on(optimizer):
        return _built_on(optimizer)
    owners = [model for model in models if getattr(model, "optimizer", None) is optimizer]
    if not owners and optimizers > 1:
        raise NotATarget(
            f"it returned {optimizers} optimizers, and nothing says which weights {type(optimizer).__name__} "
            "trains. Call its `build` on them, or compile a model with it"
        )
    variables = [variable for model in owners or models for variable in model.trainable_weights]
    if not variables:
        raise NotATarget("its model has no trainable weights yet. Give it an `Input`, or call its `build`")
    return variables


def _unwrapped(optimizer: Any, variables: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The optimizers that make the updates, each built, with its variables."""
    if hasattr(optimizer, "inner_optimizer"):
        yield from _unwrapped(optimizer.inner_optimizer, variables)
        return
    if not getattr(optimizer, "built", True):
        optimizer.build(variables)
    if hasattr(optimizer, "optimizers"):
        yield from ((inner, _built_on(inner)) for inner in optimizer.optimizers)
    else:
        yield optimizer, variables
