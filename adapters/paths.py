"""What each path is called by the people who use it. Nothing here imports a framework."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PathWords:
    """A path in a message."""

    where: str
    """Completes "parameters stop moving …"."""
    avoid: str = ""
    """Completes "To avoid it, …"."""


_FUNCTION = PathWords("under `tf.function`, as in `fit`", "compile the model with `run_eagerly=True`")
_WORDS = {
    "default": PathWords("by default"),
    "foreach": PathWords("with `foreach=True` (the default on a GPU)", "pass `foreach=False`"),
    "fused": PathWords("with `fused=True`", "pass `fused=False`"),
    "compile": PathWords("under `torch.compile`", "leave the optimizer's step out of `torch.compile`"),
    "cuda": PathWords("on a GPU", "pass `foreach=False`"),
    "cuda-single": PathWords("on a GPU with `foreach=False`"),
    "cuda-fused": PathWords("on a GPU with `fused=True`", "pass `fused=False`"),
    "function": _FUNCTION,
    "xla": PathWords("with `jit_compile=True`", "pass `jit_compile=False`"),
    "fit": PathWords("under `fit`"),
    "graph": PathWords("in a graph session"),
    "jit": PathWords("under `jax.jit`"),
    "tensorflow": PathWords("on the TensorFlow backend"),
    "tensorflow-function": PathWords("on the TensorFlow backend under `fit`"),
    "jax": PathWords("on the JAX backend"),
    "jax-jit": PathWords("on the JAX backend under `fit`"),
    "torch": PathWords("on the torch backend"),
}
USUAL_PATHS = ("default", "tensorflow")
"""Those that a target takes when nothing is asked for."""


def words(path: str) -> PathWords:
    """The words for a path, another package's included."""
    return _WORDS.get(path, PathWords(f"on the path `{path}`"))
