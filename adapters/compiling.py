"""Makes JAX compile quickly. With a few steps on tiny tensors, compiling is most of the time."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

_QUICK = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_backend_optimization_level": 0,
}
"""XLA optimizes and fuses the graph as ever. These only choose how it is then turned into machine code.
The first gains the most, but JAX 0.12 does not have it."""


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """Within this, what JAX compiles for the CPU gets those of `_QUICK` that it knows, if JAX is loaded."""
    options = _known_options() if sys.modules.get("jax") else {}
    with _overriding(options) if options else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _overriding(options: dict[str, Any]) -> Iterator[None]:
    # `jit` takes options, but eager ops do not, and an unknown name in XLA_FLAGS would abort the process.
    compiler: Any = importlib.import_module("jax._src.compiler")
    usual = compiler.get_compile_options

    def with_overrides(*arguments: Any, **keywords: Any) -> Any:
        if keywords["backend"].platform == "cpu":
            keywords["env_options_overrides"] = {**options, **(keywords.get("env_options_overrides") or {})}
        return usual(*arguments, **keywords)

    compiler.get_compile_options = with_overrides
    try:
        yield
    finally:
        compiler.get_compile_options = usual


@functools.cache
def _known_options() -> dict[str, Any]:
    known = {}
    for name, value in _QUICK.items():
        with contextlib.suppress(Exception), _overriding({name: value}):
            sys.modules["jax"].jit(lambda x: x + 1)(1)
            known[name] = value
    return known
