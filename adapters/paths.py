"""What each path is called by the people who train on it. Nothing here imports a framework."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

ON_REQUEST = ("compile", "cuda")
"""The values of `--path`."""


@dataclass(frozen=True)
class _PathWords:
    preposition: str
    name: str
    """With the preposition, this completes "it happens …"."""
    way_out: str = ""
    """How to leave the path, as a sentence."""
    note: str = ""
    """A sentence for those who are on it without having chosen it."""
    needs: str = ""
    """The package that it runs on, besides its target's framework."""
    covered_by: tuple[str, ...] = ()
    """The paths whose words include this one, so that it is not named beside them."""


_GPU_DEFAULT = "On a GPU, torch takes `foreach` by default."
_FIT_COMPILES = "`model.fit` runs its steps in this way."
_RUN_EAGERLY = "Compile the model with `run_eagerly=True`."
_NO_XLA = "Compile the model with `jit_compile=False`."
_OTHER_BACKEND = "Keep to one backend, and expect other results on another."

_WORDS = {
    "default": _PathWords("in", "plain eager execution"),
    "foreach": _PathWords("with", "`foreach=True`", "Use `foreach=False`.", _GPU_DEFAULT),
    "fused": _PathWords("with", "`fused=True`", "Use `fused=False`."),
    "compile": _PathWords("under", "`torch.compile`", "Leave `optimizer.step` out of what you compile."),
    "cuda": _PathWords("on", "CUDA", "Use `foreach=False`.", _GPU_DEFAULT),
    "cuda-single": _PathWords("with", "`foreach=False` on CUDA", covered_by=("cuda",)),
    "cuda-fused": _PathWords(
        "with", "`fused=True` on CUDA", "Use `fused=False`.", covered_by=("fused", "cuda")
    ),
    "function": _PathWords("under", "`tf.function`", _RUN_EAGERLY, _FIT_COMPILES),
    "xla": _PathWords("under", "XLA", _NO_XLA),
    "fit": _PathWords("under", "`model.fit`", _RUN_EAGERLY),
    "graph": _PathWords("in", "a TF v1 graph"),
    "jit": _PathWords("under", "`jax.jit`"),
    "tensorflow": _PathWords("on", "the TensorFlow backend", _OTHER_BACKEND, needs="tensorflow"),
    "tensorflow-function": _PathWords("on", "the TensorFlow backend", _OTHER_BACKEND, needs="tensorflow"),
    "jax": _PathWords("on", "the JAX backend", _OTHER_BACKEND, needs="jax"),
    "jax-jit": _PathWords("on", "the JAX backend", _OTHER_BACKEND, needs="jax"),
    "torch": _PathWords("on", "the torch backend", _OTHER_BACKEND, needs="torch"),
}
"""The plainest path of each framework comes first."""


def order(name: str) -> tuple[int, str]:
    """Returns a key by which a target's plainest path comes first."""
    return (*_WORDS, name).index(name), name


def needs(name: str) -> str:
    """Returns the package that a path runs on, besides its target's framework; empty if there is none."""
    return _words(name).needs


def _words(name: str) -> _PathWords:
    # Another package's adapter may have paths of its own.
    return _WORDS.get(name) or _PathWords("on", f"the path `{name}`")


def when(names: Iterable[str]) -> str:
    """Returns the phrase for being on any of these paths, as in "with `foreach=True` or `fused=True`"."""
    given = set(names)
    by_preposition: dict[str, list[str]] = {}
    for words in map(_words, sorted(given, key=order)):
        if given.isdisjoint(words.covered_by):
            by_preposition.setdefault(words.preposition, []).append(words.name)
    return " or ".join(f"{preposition} {_any_of(own)}" for preposition, own in by_preposition.items())


def _any_of(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last


def way_out(names: Iterable[str]) -> str:
    """Returns how to leave all of these paths; empty if one of them cannot be left."""
    ways = list(dict.fromkeys(_words(name).way_out for name in names))
    if not all(ways):
        return ""
    return _RUN_EAGERLY if _RUN_EAGERLY in ways else " ".join(ways)  # eager execution leaves XLA too


def notes(names: Iterable[str]) -> str:
    """Returns who is on these paths without having chosen them."""
    return " ".join(dict.fromkeys(words.note for words in map(_words, names) if words.note))
