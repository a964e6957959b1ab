"""Puts a `Tally`'s callbacks into JAX code, be it eager or under `jit`, `scan`, `vmap` or `pmap`."""

from __future__ import annotations

import collections
import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from .watch.frames import is_users
from .watch.imports import rebind
from .watch.tally import ELEMENTS, Sample, Tally, Track, decay_of, huge_ends

_SIGNAL = getattr(signal, "SIGVTALRM", None)
"""One that training scripts leave alone."""


def signature(leaves: Sequence[Any]) -> frozenset[Hashable]:
    """Stands for some tensors. JAX's have no identity, so their shapes must do."""
    counts = collections.Counter(tuple(np.shape(leaf)) for leaf in leaves)
    return frozenset((shape, nth) for shape, count in counts.items() for nth in range(count))


def is_traced(leaves: Sequence[Any]) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _is_real(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.size > 0


def _replica() -> Any:
    """0 on one of the devices or lanes that run this code side by side, and more on the others."""
    try:
        names = jax._src.core.unsafe_get_axis_names()
    except AttributeError:
        names = []
    return sum((jax.lax.axis_index(name) for name in names), jnp.zeros((), "int32"))


def _once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, as in an ensemble, `function` sees the first member alone."""
    single = jax.custom_batching.custom_vmap(function)

    @single.def_vmap
    def first_member(_: int, batched: Any, *arguments: Any) -> Any:
        result = single(
            *jax.tree_util.tree_map(lambda x, is_b: x[0] if is_b else x, list(arguments), batched)
        )
        return result, jax.tree_util.tree_map(lambda _: False, result)

    return single


def tap_gradients(tally: Tally, known: Callable[[], Sequence[frozenset[Hashable]]]) -> None:
    """Makes `jax.grad` report each gradient that covers one of the `known` signatures."""
    original, depth = jax.value_and_grad, 0

    @functools.cache
    def replacer(tensors: frozenset[Hashable]) -> Any:
        def ask(replica: Any, _: Any) -> Any:
            return np.bool_(tally.replacing if replica else tally.on_gradient(tensors))

        @_once
        def asked(replica: Any, after: Any) -> Any:
            return io_callback(ask, jax.ShapeDtypeStruct((), bool), replica, after)

        @jax.jit
        def replaced(replica: Any, value: Any, leaves: list[Any]) -> Any:
            flag = asked(replica, jax.lax.stop_gradient(value))
            return [jnp.where(flag, _huge(leaf), leaf) if _is_real(leaf) else leaf for leaf in leaves]

        return replaced

    @functools.wraps(original)
    def value_and_grad(*args: Any, **kwargs: Any) -> Any:
        differentiated = original(*args, **kwargs)

        @functools.wraps(differentiated)
        def tapped(*args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            depth += 1
            try:
                value, gradients = differentiated(*args, **kwargs)
            finally:
                depth -= 1
            leaves, structure = jax.tree_util.tree_flatten(gradients)
            tensors = signature(leaves)
            # A gradient inside another, as in meta-learning, is part of the loss.
            if depth or tally.done or not any(each <= tensors for each in known()):
                return value, gradients
            if any(leaf.dtype in (jnp.float16, jax.dtypes.float0) for leaf in leaves):
                return value, gradients  # no huge number fits
            loss = jax.tree_util.tree_leaves(value)[0]
            return value, structure.unflatten(replacer(tensors)(_replica(), loss, leaves))

        return tapped

    rebind(original, value_and_grad)


def tap_averaging(known: Callable[[], Sequence[frozenset[Hashable]]], note: Callable[[float], None]) -> None:
    """Notes the decay of each `tree.map` by the script that blends two trees of parameters."""

    def tapped(original: Any) -> Any:
        @functools.wraps(original)
        def tree_map(f: Any, *args: Any, **kwargs: Any) -> Any:
            is_candidate = len(args) == 2 and is_users(sys._getframe(1).f_code.co_filename)
            if is_candidate and signature(jax.tree_util.tree_leaves(args[0])) in known():
                # Any other function may reject plain numbers, and a decay may be traced.
                with contextlib.suppress(Exception), jax.ensure_compile_time_eval():
                    if decay := decay_of(float(f(1.0, 0.0)), float(f(0.0, 1.0))):
                        note(decay)
            return original(f, *args, **kwargs)

        return tree_map

    for module, name in (jax.tree_util, "tree_map"), (getattr(jax, "tree", None), "map"):
        if module:
            setattr(module, name, tapped(getattr(module, name)))


def _huge(leaf: Any) -> Any:
    """It is made element by element, so that XLA fuses it and needs no second set of gradients."""
    first, last = huge_ends(leaf.size)
    is_first = is_last = jnp.ones(leaf.shape, bool)
    for axis, size in enumerate(leaf.shape):
        place = jax.lax.broadcasted_iota("int32", leaf.shape, axis)
        is_first, is_last = is_first & (place == 0), is_last & (place == size - 1)
    huge = jnp.where(is_first, first, jnp.where(is_last, last, 0.0)).astype(leaf.dtype)
    sharding = _explicit_sharding(leaf)
    return huge if sharding is None else jax.sharding.reshard(huge, sharding)


def _explicit_sharding(tensor: Any) -> Any:
    sharding = getattr(getattr(tensor, "aval", None), "sharding", None)
    return sharding if any(getattr(sharding, "spec", ())) else None


def flat(tensor: Any) -> Any:
    """A tensor as a vector that can be sliced, which one that is sharded explicitly cannot."""
    if sharding := _explicit_sharding(tensor):
        whole = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())
        tensor = jax.sharding.reshard(tensor, whole)
    return jnp.ravel(tensor)


def first_elements(leaves: Sequence[Any]) -> Any:
    """A few elements of each tensor, in one vector."""
    return jnp.concatenate([jnp.zeros(0), *(flat(leaf)[:ELEMENTS].astype(float) for leaf in leaves)])


def stopper(finish: Callable[[], None]) -> Callable[[], None]:
    """A function with which a callback stops the script.

    A callback that blocked in one of XLA's threads would hold up all later work on its device. So it signals
    the main thread, which then finishes.
    """

    def stop_here(*_: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the script has ruled the CPU out
            jax.config.update("jax_default_device", jax.devices("cpu")[0])
        finish()

    def is_main() -> bool:
        return threading.current_thread() is threading.main_thread()

    def stop() -> None:
        if is_main() or _SIGNAL is None or signal.getsignal(_SIGNAL) is not stop_here:
            stop_here()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    if _SIGNAL is not None and is_main():
        signal.signal(_SIGNAL, stop_here)
    return stop


def reporter(tally: Tally, track: Track, stop: Callable[[], None]) -> Callable[..., None]:
    """A function that reports one call of an optimizer.

    It takes all the gradients, then lists of tensors for the fields of `Sample` from `before` on. `state`
    comes as two such lists.
    """

    def arrived(replica: Any, *fields: Any) -> None:
        if tally.done:
            raise RuntimeError("optconform has seen enough")  # this ends a loop that runs on the device
        if not replica:
            tally.on_update(track, Sample.from_device(fields))
            if tally.done:
                stop()

    @_once
    def send(*arrays: Any) -> Any:
        jax.debug.callback(arrived, *arrays)
        return ()

    @jax.jit
    def report(replica: Any, gradients: list[Any], sampled: list[Any]) -> None:
        vectors = [flat(gradient).real for gradient in gradients]
        edges = jnp.array([[g[0], g[-1]] if g.size else [0, 0] for g in vectors], float)
        *fields, found, left = map(first_elements, sampled)
        send(replica, *jax.lax.stop_gradient([edges, *fields, jnp.stack([found, left])]))

    return lambda gradients, *sampled: report(_replica(), gradients, list(sampled))
