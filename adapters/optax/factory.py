"""Reads what a user's function returns: transformations, with any parameters, schedules or train state."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ..base import Factory
from ..reading import NotATarget, Reading
from ..recipe import Horizon, Loop
from ..scenario import model_shapes
from . import calls
from .hooks import TransformationHooks
from .layout import Layout
from .reader import OptaxReader
from .stages import ScaledSchedule
from .trees import Tree

_STAND_IN = ["hidden/kernel", "hidden/bias", "norm/scale", "norm/bias", "output/kernel", "output/bias"]


def _stand_in() -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name, shape in zip(_STAND_IN, model_shapes(2)):
        layer, tensor = name.split("/")
        params.setdefault(layer, {})[tensor] = jnp.zeros(shape)
    return params


def _items(made: Any) -> Iterator[Any]:
    """The things in what was returned. A train state gives its transformation."""
    if calls.is_transformation(getattr(made, "tx", None)):
        yield made.tx
    elif type(made) in (tuple, list, dict) and not _is_parameters(made):
        for item in made.values() if type(made) is dict else made:
            yield from _items(item)
    elif made is not None:
        yield made


def _is_parameters(thing: Any) -> bool:
    leaves = jax.tree_util.tree_leaves(thing)
    is_plain = isinstance(thing, (Mapping, list)) or _is_model(thing)
    return is_plain and bool(leaves) and all(hasattr(leaf, "shape") for leaf in leaves)


def _is_model(thing: Any) -> bool:
    return any(base.__name__ == "Module" for base in type(thing).__mro__)


def _is_state(thing: Any) -> bool:
    return isinstance(thing, tuple) and all(
        hasattr(leaf, "shape") for leaf in jax.tree_util.tree_leaves(thing)
    )


def _is_transformation(thing: Any) -> bool:
    return calls.is_transformation(thing) and not inspect.isclass(thing) and not _is_model(thing)


def sample(factory: Factory) -> Any:
    """The first transformation that it returns or, failing that, whatever it returns."""
    params = _stand_in()
    made = factory.make(params, params)
    return next(filter(_is_transformation, _items(made)), made)


def read(factory: Factory, horizon: Horizon) -> Reading:
    jax.config.update("jax_enable_x64", False)
    stand_in, started = _stand_in(), {}

    def on_init(transformation: Any, init: Any, params: Any, **options: Any) -> Any:
        started[calls.identity(transformation)] = params
        return init(params, **options)

    with calls.recording():
        with TransformationHooks(on_init).installed():
            items = list(_items(factory.make(stand_in, stand_in)))
        transformations = list(filter(_is_transformation, items))
        returned = [item for item in items if _is_parameters(item)]
        if len(returned) != len(transformations):
            returned = [stand_in] * len(transformations)
        trees = [started.get(calls.identity(t), params) for t, params in zip(transformations, returned)]
        if len(trees) > 1 and any(params is stand_in for params in trees):
            raise NotATarget(
                f"it returned {len(trees)} transformations, but not the parameters of each. "
                "Return those too, or call `init` on them"
            )
        reader, layouts = OptaxReader(horizon), []
        for number, (transformation, params) in enumerate(zip(transformations, trees), 1):
            layouts.append(_layout(transformation, Tree(params), params is stand_in))
            names = [tensor.name for tensor in layouts[-1].tree.tensors()]
            kept = [names.index(name) for name in _STAND_IN] if params is stand_in else None
            reader.add(layouts[-1], prefix=f"model {number}/" if len(trees) > 1 else "", kept=kept)
    _refuse_the_rest(items, layouts)
    is_stand_in = trees[0] is stand_in
    return reader.reading(Loop(), stand_in=is_stand_in, selects=is_stand_in and layouts[0].selects)


def _layout(transformation: Any, tree: Tree, is_stand_in: bool) -> Layout:
    try:
        return Layout(transformation, tree)
    except (ValueError, KeyError) as error:
        if not is_stand_in:
            raise
        raise NotATarget(
            f"its mask or labels are for a model of its own ({str(error).splitlines()[0]}). "
            "Return that model's parameters beside the transformation"
        ) from None


def _refuse_the_rest(items: list[Any], layouts: list[Layout]) -> None:
    given = [value for layout in layouts for stage in layout.stages for value in stage.arguments.values()]
    used = [value.schedule if isinstance(value, ScaledSchedule) else value for value in given]
    for item in items:
        if _is_transformation(item) or _is_parameters(item) or _is_model(item) or _is_state(item):
            continue
        if not any(item is value for value in used):
            call = calls.call_of(item)
            name = call.name if call else getattr(item, "__name__", type(item).__name__)
            raise NotATarget(f"it also returned `{name}`, which its transformation does not use")
