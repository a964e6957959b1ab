"""optax: transformations eagerly and under `jit`, and schedules."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any

import jax
import jax.numpy as jnp
import optax

from .. import libraries, signatures
from ..base import Adapter, Factory, Rates, members
from ..reading import Reading
from ..recipe import Horizon
from ..scenario import Info, Path, Scenario
from . import factory
from .calls import is_transformation
from .miniature import OptaxMiniature
from .reader import PATHS
from .runs import INNER, OptaxRun

_FIRST = "lambda params: {name: name == 'p0' for name in params}"
_STAND_INS = {
    **dict.fromkeys(["inner", "opt", "optimizer", "tx", "base_optimizer", "fast_optimizer"], INNER),
    **dict.fromkeys(["mask", "freeze_mask", "weight_decay_mask"], _FIRST),
    "adv_optimizer": "optax.sgd(0.25)",
    "*args": f"[optax.clip(0.5), {INNER}]",
    "inner_factory": "optax.sgd",
    "transforms": f"{{True: {INNER}, False: optax.sgd(0.25)}}",
    "param_labels": _FIRST,
    "step_size_fn": "lambda count: 1 / (count + 2)",
    "should_transform_fn": "lambda step, **_: step % 2 == 0",
    "schedules": "[optax.linear_schedule(*a) for a in [(0.5, 0.25, 4), (0.125, 0.125, 1), (1, 0, 8)]]",
    "boundaries_and_scales": "{3: 0.5, 7: 0.5}",
    "cosine_kwargs": "[dict(init_value=0, peak_value=0.5, warmup_steps=2, decay_steps=n) for n in (6, 12)]",
    "key": "jax.random.key(0)",
    "f": "lambda updates, params: jax.tree_util.tree_map(lambda g: -g / 8, updates)",
    "measure": "lambda updates: updates",
    "measures": "{'all': lambda updates: updates}",
    "measure_name": "'all'",
}


def _returns(target: Any) -> str:
    with contextlib.suppress(ValueError):
        return str(inspect.signature(target).return_annotation)
    return ""


def _is_schedule(target: Any) -> bool:
    return (
        bool(re.search(r"Schedule|^\S*Callable(?!.*Transformation)", _returns(target)))
        and "schedule" in target.__module__
    )


def descent(learning_rate: Any) -> Any:
    def update(gradients: Any, state: Any, params: Any) -> Any:
        return jax.tree_util.tree_map(lambda g: -learning_rate * g, gradients), state

    return optax.GradientTransformation(lambda _: (), update)


class OptaxAdapter(Adapter):
    def versions(self) -> dict[str, str]:
        return {"optax": optax.__version__, "jax": jax.__version__}

    def targets(self) -> dict[str, Any]:
        found = members("optax", optax, ["", "contrib"])
        return {name: target for name, target in found.items() if self.makes_one(target)}

    def makes_one(self, target: Any) -> bool:
        if inspect.isclass(target):
            return (
                is_transformation(target)
                and not issubclass(target, tuple)
                and "opt" in signatures.options(target)
            )
        if "_empty" in _returns(target):  # no annotation says what it returns
            with contextlib.suppress(Exception):
                return is_transformation(target())
        return "GradientTransformation" in _returns(target) or _is_schedule(target)

    def owns(self, thing: Any) -> bool:
        return not inspect.isclass(thing) and is_transformation(thing)

    def offers(self, thing: Any) -> bool:
        """A function of the learning rate. With a default for that, a user's own is their recipe."""
        options = signatures.options(thing) if inspect.isfunction(thing) else {}
        if next(iter(options), "") != "learning_rate":
            return False
        if "learning_rate" not in signatures.required(thing) and not libraries.release(thing):
            return False
        with contextlib.suppress(Exception):
            return is_transformation(thing(learning_rate=0.125))
        return False

    def sample(self, recipe: Factory) -> Any:
        return factory.sample(recipe)

    def read(self, function: Factory, horizon: Horizon) -> Reading:
        return factory.read(function, horizon)

    def miniature(self, recipe: Factory) -> Any:
        """What is measured of a recipe."""
        if isinstance(recipe, OptaxMiniature):
            return recipe
        return self.read(recipe, Horizon()).miniatures[0].target

    def describe(self, target: Any) -> Info:
        if isinstance(target, Factory):
            return self.miniature(target).describe()
        paths = list(PATHS.values())
        options = signatures.options(target)
        if _is_schedule(target):
            return Info("schedule", "optax", options, [Path("default")], stand_ins=_STAND_INS)
        rate = "learning_rate" if "learning_rate" in options else ""
        named = {"*args": f"[('clip', optax.clip(0.5)), ('sgd', {INNER})]"} if "named" in repr(target) else {}
        return Info(
            "optimizer",
            "optax",
            options,
            paths,
            ["leaves"],
            {**_STAND_INS, **named},
            rate=rate,
            events=["dtypes", "complex", "changes", "gradient_dtype"],
            # Loss scaling is a wrapper here, and a target of its own.
            lacks=["missing", "rows", "overflows"],
            inner=signatures.inner_options(target, _STAND_INS, INNER, optax.sgd),
        )

    def start(self, target: Any, scenario: Scenario) -> Any:
        if isinstance(target, Factory):
            return self.miniature(target).start(scenario)
        if not _is_schedule(target):
            return OptaxRun(target, scenario)
        jax.config.update("jax_enable_x64", False)
        schedule = signatures.construct(target, scenario.options, {"optax": optax})
        return Rates(lambda k: schedule(jnp.asarray(k, "int32")), scenario)

    def control(self) -> Any:
        return descent


ADAPTER = OptaxAdapter
