"""How a script imports and builds its target: the values that the templates of every script share."""

import re
from dataclasses import dataclass, field
from typing import Any

from ..findings import Finding
from ..lookup import Lookup
from ..model import Target
from . import code
from .code import Inexpressible

_RATE_NAMES = ("lr", "learning_rate", "learn_rate", "step_size", "stepsize", "rate", "eta")
_TUPLE_ITEM = re.compile(r"(?P<option>\w+)\[(?P<index>\d+)\]")
"""A scenario stores `betas=(0.9, 0.999)` as the two options `betas[0]` and `betas[1]`."""
_TEMPLATES = {
    "torch": "torch",
    "optax": "optax",
    "mlx": "mlx",
    "keras": "keras",
    "tf_keras": "keras",
    "tensorflow": "keras",
}
"""By framework. TF v1 has its own."""


@dataclass(frozen=True)
class _Path:
    """How a script takes a path."""

    kernel: dict[str, bool] = field(default_factory=dict)
    """The options that choose torch's kernel."""
    on_request: str = ""
    """The value of `--path` that it needs."""
    backend: str = ""
    mode: str = ""
    """How Keras runs a step, if the path's name is not that."""


_PATHS = {
    "foreach": _Path({"foreach": True}),
    "fused": _Path({"fused": True}),
    "compile": _Path(on_request="compile"),
    "cuda": _Path(on_request="cuda"),
    "cuda-single": _Path({"foreach": False}, "cuda"),
    "cuda-fused": _Path({"fused": True}, "cuda"),
    "tensorflow": _Path(backend="tensorflow"),
    "tensorflow-function": _Path(backend="tensorflow", mode="function"),
    "jax": _Path(backend="jax"),
    "jax-jit": _Path(backend="jax", mode="jit"),
    "torch": _Path(backend="torch"),
}


def path_option(finding: Finding) -> str:
    """Returns the value of `--path` that the finding's path needs; empty if it needs none."""
    return _PATHS.get(finding.path, _Path()).on_request


def target_values(lookup: Lookup, finding: Finding) -> dict[str, Any]:
    """Returns what a template needs to import and call the target."""
    target = lookup.results.targets[finding.target]
    versions = lookup.results.environments[finding.environment].versions
    path = _PATHS.get(finding.path, _Path())
    installed = (backend for backend in ("tensorflow", "jax", "torch") if backend in versions)
    return {
        "library": _template(target),
        "framework": target.framework,
        "conventions": target.conventions,
        "origin": finding.target.removesuffix(f":{target.attribute}") if target.attribute else "",
        "call": code.name(target.attribute or finding.target),
        "about": f"{finding.label}, measured with {lookup.release(finding.target, finding.environment)}",
        "dtype": code.name(finding.dtype),
        "path": finding.path,
        "on_cuda": path.on_request == "cuda",
        "kernel": path.kernel,
        "backend": path.backend or next(installed, "tensorflow"),
        "keras_mode": path.mode or finding.path,
        "keras_3": target.framework != "tf_keras" and not versions.get("keras", "2.").startswith("2."),
        "identified": finding.status == "identified",
    }


def _template(target: Target) -> str:
    # A user's own Keras class has the framework `keras`, so one with `tensorflow` is of TF v1.
    if target.prefix == "tf.compat.v1.train" or (target.attribute and target.framework == "tensorflow"):
        return "v1"
    if target.framework not in _TEMPLATES:
        raise Inexpressible("the report writes none for this framework")
    return _TEMPLATES[target.framework]


def option_values(lookup: Lookup, finding: Finding, scenario: dict[str, Any]) -> dict[str, Any]:
    """Returns the constructor's options, those of each group, and the name of the learning rate."""
    defaults, target = lookup.defaults(finding), lookup.results.targets[finding.target]
    options = _as_arguments(scenario["options"], {}, defaults)
    rate = "lr" if target.framework == "torch" else "learning_rate"
    if target.attribute:  # someone else's class may call it anything
        accepted = {*options, *(name for name, default in defaults.items() if default != "off")}
        rate = next((name for name in (rate, *_RATE_NAMES) if name in accepted), rate)
    return {
        "options": options,
        "rate": rate,
        "groups": [_as_arguments(group, options, defaults) for group in scenario["groups"]],
        "own_groups": [_as_arguments(group, options, defaults) for group in scenario.get("own_groups", ())],
        "known": set(defaults),
    }


def _as_arguments(options: dict[str, Any], base: dict[str, Any], defaults: dict[str, str]) -> dict[str, Any]:
    """A scenario's options as keyword arguments. A tuple's other items come from `base` or the defaults."""
    arguments: dict[str, Any] = {}
    changed_items: dict[str, dict[int, Any]] = {}
    for name, value in options.items():
        if item := _TUPLE_ITEM.fullmatch(name):
            changed_items.setdefault(item["option"], {})[int(item["index"])] = value
        elif isinstance(value, dict):
            arguments[name] = code.RawCode(value["code"]) if "code" in value else dict(value["items"])
        else:
            arguments[name] = value
    for name, changed in changed_items.items():
        items = dict(enumerate(base.get(name) or _default_items(name, defaults))) | changed
        arguments[name] = tuple(items[index] for index in range(len(items)))
    return arguments


def _default_items(name: str, defaults: dict[str, str]) -> list[float]:
    items: list[float] = []
    while text := defaults.get(f"{name}[{len(items)}]"):
        items.append(0.0 if text == "off" else float(text))
    return items
