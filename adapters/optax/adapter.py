"""optax: transformations eagerly and under `jit`, and schedules."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import re
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .. import signatures
from ..base import Adapter, Factory, Rates, Run, Sparse, members
from ..scenario import Info, Path, Scenario, Unsupported, model_shapes
from . import recipes

_INNER = "optax.sgd(0.125, momentum=0.5)"
_FIRST = "lambda params: {name: name == 'p0' for name in params}"
_STAND_INS = {
    **dict.fromkeys(["inner", "opt", "optimizer", "tx", "base_optimizer", "fast_optimizer"], _INNER),
    **dict.fromkeys(["mask", "freeze_mask", "weight_decay_mask"], _FIRST),
    "adv_optimizer": "optax.sgd(0.25)",
    "*args": f"[optax.clip(0.5), {_INNER}]",
    "inner_factory": "optax.sgd",
    "transforms": f"{{True: {_INNER}, False: optax.sgd(0.25)}}",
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
_EXTRAS = [(), ("value", "grad", "value_fn"), ("obj_fn",)]
"""What an update may need besides the gradient. Each is offered in turn, until it stops asking."""
_BRANCHES: dict[tuple[Any, bool], bool] = {}
_LAYERS = [
    ("hidden", "kernel"),
    ("hidden", "bias"),
    ("norm", "scale"),
    ("norm", "bias"),
    ("output", "kernel"),
    ("output", "bias"),
]


def _returns(target: Any) -> str:
    with contextlib.suppress(ValueError):
        return str(inspect.signature(target).return_annotation)
    return ""


def _is_transformation(thing: Any) -> bool:
    return callable(getattr(thing, "init", None)) and callable(getattr(thing, "update", None))


def _is_schedule(target: Any) -> bool:
    return (
        bool(re.search(r"Schedule|^\S*Callable(?!.*Transformation)", _returns(target)))
        and "schedule" in target.__module__
    )


class OptaxRun(Run):
    events: ClassVar = {"scheduled", "changes", "missing", "rows", "overflows", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        if self.is_recipe and scenario.lr is not None and not scenario.shares:
            raise Unsupported("an optax recipe's rate cannot be set from outside")
        jax.config.update("jax_enable_x64", "float64" in (scenario.dtype, *scenario.dtypes))
        self.dtype, self.now, self.count = jnp.dtype(scenario.dtype), {}, 0  # type: ignore[var-annotated]
        self.paired = False
        self.given, *self.untried = _EXTRAS
        self.write(scenario.split(scenario.theta0))
        self.fixed = self.make({})
        self.state = self.fixed.init(self.params)
        self.paired = type(self.state).__name__ == "LookaheadState"  # it wants fast and slow parameters
        self.write(scenario.split(scenario.theta0))
        self.update = jax.jit(self.updated) if scenario.path == "jit" else self.updated

    def make(self, now: dict[str, Any]) -> Any:
        """The transformation with these values. It is pure, so a new one can take over the state."""
        scenario, rate = self.scenario, now.get("lr")
        if scenario.scheduled:
            table = jnp.asarray(scenario.lr)
            rate = lambda count: table[count]  # noqa: E731
        if self.is_recipe:
            made = self.target(self.params, self.params)[0]
            if rate is not None:
                rates = {leaf: rate * share for leaf, share in zip(_LAYERS, scenario.shares) if share}
                recipes.set_rate(made, self.params, rates)
        else:
            flat = signatures.with_rate(self.target, scenario, rate)
            flat.update({name: now[name] for name in now.keys() - {"lr"}})
            namespace = {"optax": optax, "jax": jax, "inner": scenario.inner}
            made = signatures.construct(self.target, signatures.with_inner(flat, _INNER), namespace)
        made = made if _is_transformation(made) else made(0.125, 0.5)  # a wrapper of a factory
        self.inner = made
        return optax.apply_if_finite(made, 99) if scenario.overflows else made

    def tree(self, tensors: list[Any]) -> Any:
        if not self.is_recipe:
            return {f"p{i}": tensor for i, tensor in enumerate(tensors)}
        tree: dict[str, Any] = {}
        for (layer, kind), tensor in zip(_LAYERS, tensors):
            tree.setdefault(layer, {})[kind] = tensor
        return tree

    def tensors(self, arrays: list[Any]) -> Any:
        """The tree of these arrays, each in its dtype."""
        tensors = []
        for array, dtype in zip(arrays, self.scenario.dtypes or itertools.repeat(self.dtype)):
            if isinstance(array, Sparse):
                raise Unsupported("optax has no sparse gradients")
            if array is not None and self.scenario.complex:
                array, dtype = array[..., 0] + 1j * array[..., 1], np.result_type(dtype, np.complex64)
            tensors.append(None if array is None else jax.device_put(np.asarray(array, jnp.dtype(dtype))))
        return self.tree(tensors)

    def read(self) -> list[np.ndarray]:
        params = self.params.fast if self.paired else self.params
        leaves = [params[layer][kind] for layer, kind in _LAYERS] if self.is_recipe else params.values()
        arrays = [np.asarray(leaf) for leaf in leaves]
        if self.scenario.complex:
            return [np.stack([array.real, array.imag], axis=-1) for array in arrays]
        return arrays

    def restart(self, scenario: Scenario) -> bool:
        if self.paired:
            return False
        self.scenario, self.thetas, self.seen, self.now, self.count = scenario, [], [], {}, 0
        self.write(scenario.split(scenario.theta0))
        self.state = self.fixed.init(self.params)
        return True

    def write(self, tensors: list[np.ndarray]) -> None:
        params = self.tensors(tensors)
        self.params: Any = (
            optax.LookaheadParams(params, getattr(self.params, "slow", params)) if self.paired else params
        )

    def set(self, option: str, value: float) -> None:
        self.now[option] = value

    def updated(self, gradients: Any, state: Any, params: Any, now: dict[str, Any]) -> Any:
        transformation, calls = self.make(now) if now else self.fixed, itertools.count(1)

        def bowl(point: Any) -> Any:
            """A loss whose gradient at θ is the scripted one."""
            self.updates = max(self.updates, next(calls))
            leaves = zip(*map(jax.tree_util.tree_leaves, (point, params, gradients)))
            return 1 + sum(((p - q) * ((p - q) / 2 + g)).sum() for p, q, g in leaves)

        while True:
            offered = {"value": jnp.ones((), self.dtype), "grad": gradients} if self.given else {}
            extras = {name: offered.get(name, bowl) for name in self.given}
            try:
                updates, state = transformation.update(gradients, state, params, **extras)
                return optax.apply_updates(params, updates), state
            except (TypeError, ValueError) as error:
                asks = re.search(r"required (keyword|positional)|_fn|`?value`? ", str(error))
                if not asks or not self.untried:
                    raise
                self.given, *self.untried = self.untried

    def step(self, gradients: list[Any]) -> None:
        given = self.tensors(gradients)
        arguments = given, self.state, self.params, self.now
        if not self.thetas:
            self.in_python = self.scenario.path != "jit" and self.branches(arguments)
        with jax.disable_jit(self.in_python):
            self.params, self.state = self.update(*arguments)
        self.count += len(self.thetas) not in self.scenario.overflows

    def branches(self, arguments: Any) -> bool:
        """Whether a step has control flow. Outside `jit`, JAX would compile that anew at every step."""
        key = self.target, bool(self.scenario.overflows)
        if key not in _BRANCHES:
            _BRANCHES[key] = True
            with contextlib.suppress(Exception):  # the step itself says what is wrong
                traced = jax.make_jaxpr(copy.copy(self).updated)(*arguments)
                _BRANCHES[key] = bool(re.search(r"\b(cond|while|scan)\[", str(traced)))
        return _BRANCHES[key]

    @functools.cached_property
    def options(self) -> dict[str, list[Any]]:
        """A recipe's hyperparameters: for each tensor, a number or a function of the step."""
        each = [recipes.hyperparameters(self.inner, self.params, leaf) for leaf in _LAYERS]
        trained = max(each, key=len)
        absent = {**trained, "weight_decay": 0, "momentum": 0, "lr": 0}
        return {name: [own.get(name, absent.get(name, 0)) for own in each] for own in each for name in own}

    def settings(self) -> dict[str, Any]:
        count = jnp.asarray(self.count, "int32")
        now = functools.cache(lambda schedule: float(schedule(count)))
        return {name: [now(v) if callable(v) else v for v in each] for name, each in self.options.items()}

    def rates(self) -> dict[str, np.ndarray]:
        steps = jnp.arange(self.scenario.steps, dtype="int32")

        @functools.cache
        def column(value: Any) -> Any:
            try:
                return (
                    np.asarray(jax.vmap(value)(steps), float) if callable(value) else np.array([value], float)
                )
            except jax.errors.JAXTypeError:  # it branches in Python
                return np.array([float(value(k)) for k in range(len(steps))])

        return {k: np.stack(np.broadcast_arrays(*map(column, each)), 1) for k, each in self.options.items()}

    def resume(self, method: str) -> None:
        def through_numpy(leaf: Any) -> Any:
            is_key = jnp.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
            return leaf if is_key else jnp.asarray(np.array(leaf))

        saved = [through_numpy(leaf) for leaf in jax.tree_util.tree_leaves(self.state)]
        self.fixed = self.make({})
        self.state = jax.tree_util.tree_unflatten(
            jax.tree_util.tree_structure(self.fixed.init(self.params)), saved
        )

    def jump(self, steps: int) -> None:
        def jumped(path: Any, leaf: Any) -> Any:
            return leaf + steps if getattr(path[-1], "name", "") == "count" else leaf

        self.state = jax.tree_util.tree_map_with_path(jumped, self.state)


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
                _is_transformation(target)
                and not issubclass(target, tuple)
                and "opt" in signatures.options(target)
            )
        if "_empty" in _returns(target):  # no annotation says what it returns
            with contextlib.suppress(Exception):
                return _is_transformation(target())
        return "GradientTransformation" in _returns(target) or _is_schedule(target)

    def owns(self, thing: Any) -> bool:
        return not inspect.isclass(thing) and _is_transformation(thing)

    def sample(self, recipe: Factory) -> Any:
        params = {layer: {} for layer, _ in _LAYERS}  # type: ignore[var-annotated]
        for (layer, kind), shape in zip(_LAYERS, model_shapes(2)):
            params[layer][kind] = jnp.zeros(shape)
        return recipe(params, params)[0]

    def describe(self, target: Any) -> Info:
        paths = [Path("default", slow=True, trains=False), Path("jit", traced=True)]
        if isinstance(target, Factory):
            run = OptaxRun(target, Scenario(np.zeros(16), np.zeros((1, 16)), model_shapes(2)))
            options = {name: np.max(value).item() for name, value in run.settings().items()}
            extras = recipes.extras(run.inner, run.params, _LAYERS)
            return Info("recipe", "optax", options, paths, ["leaves"], rate="lr", extras=extras)
        options = signatures.options(target)
        if _is_schedule(target):
            return Info("schedule", "optax", options, [Path("default")], stand_ins=_STAND_INS)
        rate = "learning_rate" if "learning_rate" in options else ""
        named = (
            {"*args": f"[('clip', optax.clip(0.5)), ('sgd', {_INNER})]"} if "named" in repr(target) else {}
        )
        return Info(
            "optimizer",
            "optax",
            options,
            paths,
            ["leaves"],
            {**_STAND_INS, **named},
            rate=rate,
            events=["dtypes", "complex"],
            inner=signatures.inner_options(target, _STAND_INS, _INNER, optax.sgd),
        )

    def start(self, target: Any, scenario: Scenario) -> Any:
        if isinstance(target, Factory) or not _is_schedule(target):
            return OptaxRun(target, scenario)
        jax.config.update("jax_enable_x64", False)
        schedule = signatures.construct(target, scenario.options, {"optax": optax})
        return Rates(lambda k: schedule(jnp.asarray(k, "int32")), scenario)

    def control(self) -> Any:
        return descent


ADAPTER = OptaxAdapter
