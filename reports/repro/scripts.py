"""Writes a script that repeats a finding with only its framework and NumPy."""

import math
import shlex
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np

from ..findings import Finding, Gap
from ..lookup import Lookup
from ..model import Target
from . import code
from .code import Inexpressible

__all__ = ["Inexpressible", "command", "script"]

_MOST_NUMBERS, _FEW_NUMBERS, _LONGEST = 240, 32, 8000
_RATE_NAMES = ("lr", "learning_rate", "learn_rate", "step_size", "stepsize", "rate", "eta")
_UNSTORED: dict[str, Any] = {
    **dict.fromkeys(["shapes", "groups", "missing", "rows", "overflows"], ()),
    **dict.fromkeys(["lanes", "curvature", "thetas", "lr"]),
    **dict.fromkeys(["resume", "compose"], ""),
    **dict.fromkeys(["scheduled", "jump", "resume_at"], 0),
    "options": {},
    "changes": {},
}
"""The fields of a scenario that a script can express, with the values that a results file leaves out."""
_OTHER_CONVENTIONS = {"wraps", "model", "graph", "muon_groups", "closure", "train", "epoch", "updates"}
"""Those of `Target.conventions` that only the scripts of laws follow."""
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
    "tensorflow-xla": _Path(backend="tensorflow", mode="xla"),
    "tensorflow-fit": _Path(backend="tensorflow", mode="fit"),
    "jax": _Path(backend="jax"),
    "jax-jit": _Path(backend="jax", mode="jit"),
    "torch": _Path(backend="torch"),
}


def command(lookup: Lookup, finding: Finding) -> str:
    """Returns the command that measures the finding again."""
    words, target = ["optconform", "run"], lookup.as_typed(finding.target)
    if on_request := _PATHS.get(finding.path, _Path()).on_request:
        words += ["--path", on_request]
    if target.startswith("-"):
        words.append("--")
    return shlex.join([*words, target])


def script(
    lookup: Lookup, finding: Finding, gap: Gap | None = None, source: str = "", inputs: bool = False
) -> str:
    """Returns Python that plays the finding's scenario, or raises `Inexpressible`.

    With a `gap`, it stops at that step and prints `DIFFERS` or `matches` for the value that `source`
    expects there. With `inputs`, it prints whether a step wrote into its gradient.
    """
    results = lookup.results
    target, stored = results.targets.get(finding.target), results.scenarios.get(finding.scenario)
    if not target or not stored:
        raise Inexpressible("these results do not hold its scenario, as with a long run or a baseline")
    if target.kind not in ("optimizer", "schedule"):
        raise Inexpressible("the target is your own code, which builds its optimizer")
    if set(target.conventions) & _OTHER_CONVENTIONS:
        raise Inexpressible("the target is built or stepped in a way of its own")
    if unknown := stored.keys() - {*_UNSTORED, "inputs"}:
        raise Inexpressible(f"its scenario has {', '.join(sorted(unknown))}, which no script expresses")
    try:
        values = {**_UNSTORED, **stored, **results.scenarios[stored["inputs"]]}
        values |= {"gap": gap, "source": source, "inputs": inputs}
        values |= target_values(lookup, finding) | option_values(lookup, finding, values) | _steps(values)
        if target.kind == "optimizer":
            values |= _numbers(values, is_elementwise=bool(target.family) and finding.kind != "recording")
        text = code.templates.get_template(f"{values['library']}-{target.kind}.py.jinja").render(values)
    except jinja2.TemplateNotFound:
        raise Inexpressible("the report writes none for this framework") from None
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, jinja2.UndefinedError):
        raise Inexpressible("its stored scenario is not one that this optconform can read") from None
    if len(text) > _LONGEST:
        raise Inexpressible("its scenario is too large to print")
    return text.rstrip() + "\n"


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
    """Returns the constructor's and the groups' options, and the name of the learning rate."""
    defaults, target = lookup.defaults(finding), lookup.results.targets[finding.target]
    options = _as_arguments(scenario["options"], {}, defaults)
    rate = "lr" if target.framework == "torch" else "learning_rate"
    if target.attribute:  # someone else's class may call it anything
        has = (name for name in (rate, *_RATE_NAMES) if defaults.get(name, "off") != "off" or name in options)
        rate = next(has, rate)
    groups = [_as_arguments(group, options, defaults) for group in scenario["groups"]]
    factors = [group.pop("lr", 1.0) for group in groups]
    return {"options": options, "rate": rate, "groups": groups, "factors": factors, "known": set(defaults)}


def _as_arguments(options: dict[str, Any], base: dict[str, Any], defaults: dict[str, str]) -> dict[str, Any]:
    """Joins items such as `betas[1]` into their tuple, whose other items come from `base` or the defaults."""
    arguments: dict[str, Any] = {}
    for key, value in options.items():
        name, _, index = key.removesuffix("]").partition("[")
        if index:
            items = dict(enumerate(arguments.get(name) or base.get(name) or _default_items(name, defaults)))
            items[int(index)] = value
            arguments[name] = tuple(items[position] for position in range(len(items)))
        elif isinstance(value, dict):
            arguments[name] = code.Expression(value["code"]) if "code" in value else dict(value["items"])
        else:
            arguments[name] = value
    return arguments


def _default_items(name: str, defaults: dict[str, str]) -> list[float]:
    items: list[float] = []
    while text := defaults.get(f"{name}[{len(items)}]"):
        items.append(0.0 if text == "off" else float(text))
    return items


def _steps(values: dict[str, Any]) -> dict[str, Any]:
    """How many steps it takes to show the finding, and whether it is resumed by then."""
    total = len(values["gradients"])
    if values["gap"]:
        steps = min(total, values["gap"].step)
    elif values["inputs"]:
        steps = min(total, 2)
    else:
        steps = total
    resume_at = int(values["resume_at"]) or total // 3
    resume = values["resume"] if resume_at < steps else ""
    return {"total": total, "steps": steps, "resume_at": resume_at, "resume": resume}


def _numbers(values: dict[str, Any], is_elementwise: bool) -> dict[str, Any]:
    """The numbers that the script needs: those of its steps and, if the rule allows, of one element."""
    steps, gap, lanes = values["steps"], values["gap"], values["lanes"]
    shapes = [[int(size) for size in shape] for shape in values["shapes"]] or [[len(values["theta0"])]]
    numbers = {"theta0": values["theta0"], "curvature": values["curvature"]}
    for name in ("gradients", "thetas", "lr", "rows"):
        numbers[name] = values[name][:steps] if values[name] else None
    for name in ("missing", "overflows"):
        numbers[name] = [step for step in values[name] if step < steps]
    count = len(values["theta0"]) * (steps + 1) * (2 if values["thetas"] else 1)
    element = gap.coordinate if gap else 0
    # An unexplained result may come from elements acting on each other, so it keeps them all if it can.
    is_single = not gap or (is_elementwise and (values["identified"] or count > _FEW_NUMBERS))
    if is_single:
        column = lanes[element] if lanes else element
        for name in ("theta0", "gradients", "thetas", "curvature"):
            if numbers[name]:
                numbers[name] = np.array(numbers[name], float)[..., column].tolist()
    elif lanes or count > _MOST_NUMBERS:
        raise Inexpressible("its scenario is too large to print")
    if not np.isfinite(np.array(numbers["gradients"], float)).all():
        raise Inexpressible("a results file cannot hold its gradients, which are not finite")
    return numbers | {
        "changes": {code.name(name): each[:steps] for name, each in values["changes"].items()},
        "shapes": [tuple(shape) for shape in shapes],
        "ends": np.cumsum([math.prod(shape) for shape in shapes])[:-1].tolist(),
        "single": is_single,
        "element": element,
        "jump": int(values["jump"]) if steps > 1 else 0,
    }
