"""`jax.jit` for steps that are compiled once and taken a few times."""

from __future__ import annotations

import functools
from typing import Any

_QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
"""These only choose how XLA turns its optimized graph into machine code, which takes a third as long."""


@functools.cache
def _options(jax: Any) -> dict[str, Any]:
    """The keywords of `jit` that ask for `_QUICK`, if this release knows them."""
    try:
        jax.jit(lambda x: x + 1, compiler_options=_QUICK)(1)
    except Exception:
        return {}
    return {"compiler_options": _QUICK}


def jit(jax: Any, function: Any) -> Any:
    return jax.jit(function, **_options(jax))
