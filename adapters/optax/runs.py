"""Takes the steps of an optax transformation, eagerly or under `jit`."""

from __future__ import annotations

import contextlib
import copy
import itertools
import re
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .. import signatures
from ..base import Run, Sparse
from ..scenario import Scenario, Unsupported
from .calls import is_transformation

INNER = "optax.sgd(0.125, momentum=0.5)"
"""What a wrapper is given."""
_EXTRAS = [(), ("value", "grad", "value_fn"), ("obj_fn",)]
"""What an update may need besides the gradient. Each is offered in turn, until it stops asking."""
_BRANCHES: dict[tuple[Any, bool], bool] = {}


class OptaxRun(Run):
    events: ClassVar = {"scheduled", "changes", "missing", "rows", "overflows", "resume", "jump"}

    def __init__(self, target: Any, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        jax.config.update("jax_enable_x64", "float64" in (scenario.dtype, *scenario.dtypes))
        self.dtype = jnp.dtype(scenario.dtype)
        self.now: dict[str, Any] = {}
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
        flat = signatures.with_rate(self.target, scenario, rate)
        flat.update({name: now[name] for name in now.keys() - {"lr"}})
        namespace = {"optax": optax, "jax": jax, "inner": scenario.inner}
        made = signatures.construct(self.target, signatures.with_inner(flat, INNER), namespace)
        made = made if is_transformation(made) else made(0.125, 0.5)  # a wrapper of a factory
        return optax.apply_if_finite(made, 99) if scenario.overflows else made

    def tree(self, tensors: list[Any]) -> Any:
        return {f"p{i}": tensor for i, tensor in enumerate(tensors)}

    def tensors(self, arrays: list[Any], own_dtype: str = "") -> Any:
        """The tree of these arrays, each in its parameter's dtype unless they have their own."""
        tensors = []
        dtypes: list[Any] = list(self.scenario.dtypes) or [own_dtype or self.dtype] * len(arrays)
        for array, dtype in zip(arrays, dtypes):
            if isinstance(array, Sparse):
                raise Unsupported("optax has no sparse gradients")
            if array is not None and self.scenario.complex:
                array, dtype = array[..., 0] + 1j * array[..., 1], np.result_type(dtype, np.complex64)
            tensors.append(None if array is None else np.asarray(array, jnp.dtype(dtype)))
        # A compiled step takes NumPy's arrays ten times as fast as they can be put on the device.
        is_for_compiled_step = self.scenario.path == "jit" and self.thetas
        return self.tree(tensors if is_for_compiled_step else jax.device_put(tensors))

    def read(self) -> list[np.ndarray]:
        params = self.params.fast if self.paired else self.params
        arrays = [np.asarray(leaf) for leaf in params.values()]
        if self.scenario.complex:
            return [np.stack([array.real, array.imag], axis=-1) for array in arrays]
        return arrays

    def restart(self, scenario: Scenario) -> bool:
        if self.paired:
            return False
        self.scenario, self.thetas, self.now = scenario, [], {}
        self.write(scenario.split(scenario.theta0))
        self.state = self.fixed.init(self.params)
        return True

    def write(self, tensors: list[np.ndarray]) -> None:
        params = self.tensors(tensors)
        self.params: Any = (
            optax.LookaheadParams(params, getattr(self.params, "slow", params)) if self.paired else params
        )

    def set(self, option: str, value: float) -> None:
        # `inject_hyperparams` hands over arrays, also where nothing is traced.
        self.now[option] = value if option == "lr" else jnp.asarray(value)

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
                self.reads_loss = True

    def step(self, gradients: list[Any]) -> None:
        given = self.tensors(gradients, self.scenario.gradient_dtype)
        arguments = given, self.state, self.params, self.now
        if not self.thetas:
            self.in_python = self.scenario.path != "jit" and self.branches(arguments)
        with jax.disable_jit(self.in_python):
            self.params, self.state = self.update(*arguments)

    def branches(self, arguments: Any) -> bool:
        """Whether a step has control flow. Outside `jit`, JAX would compile that anew at every step."""
        key = self.target, bool(self.scenario.overflows)
        if key not in _BRANCHES:
            _BRANCHES[key] = True
            with contextlib.suppress(Exception):  # the step itself says what is wrong
                traced = jax.make_jaxpr(copy.copy(self).updated)(*arguments)
                _BRANCHES[key] = bool(re.search(r"\b(cond|while|scan)\[", str(traced)))
        return _BRANCHES[key]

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
            # In a plain tuple or dict, a counter is known only by being a whole number.
            is_whole_number = jnp.ndim(leaf) == 0 and jnp.issubdtype(jnp.result_type(leaf), jnp.signedinteger)
            name = getattr(path[-1], "name", None) if path else None
            is_counter = name == "count" or (name is None and is_whole_number)
            return leaf + jnp.asarray(steps).astype(jnp.result_type(leaf)) if is_counter else leaf

        self.state = jax.tree_util.tree_map_with_path(jumped, self.state)
