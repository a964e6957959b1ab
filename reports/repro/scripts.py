"""Writes a script that repeats a finding with only its framework and NumPy."""

import keyword
import math
import shlex
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..lookup import Lookup
from ..model import Finding, Gap

_MOST_NUMBERS, _FEW_NUMBERS, _LONGEST = 240, 32, 8000
_RATE_NAMES = ("lr", "learning_rate", "learn_rate", "step_size", "stepsize", "rate", "eta")
_KERNELS = {
    "foreach": {"foreach": True},
    "fused": {"fused": True},
    "cuda-single": {"foreach": False},
    "cuda-fused": {"fused": True},
}
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(["shapes", "groups", "missing", "rows", "overflows"], ()),
    **dict.fromkeys(["lanes", "curvature", "thetas", "lr"]),
    **dict.fromkeys(["resume", "compose"], ""),
    **dict.fromkeys(["scheduled", "jump"], 0),
    "options": {},
    "changes": {},
}
"""A scenario's fields, with the values that are not stored."""


class Inexpressible(Exception):
    """There is no short script for the finding. The message says why."""


def _refuse(why: str) -> None:
    raise Inexpressible(why)


def _name(dotted: str) -> str:
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted.split(".")):
        _refuse("it has a name that Python cannot spell")
    return dotted


class _Code(str):
    """An expression, which goes into a script as it is."""

    def __repr__(self) -> str:
        return str(self)


def _literal(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], list) and len(repr(value)) > 80:
        rows = (
            textwrap.fill(f"{row!r},", 100, initial_indent=" " * 4, subsequent_indent=" " * 5)
            for row in value
        )
        return "[\n" + "\n".join(rows) + "\n]"
    if isinstance(value, list):
        return textwrap.fill(repr(value), 90, subsequent_indent=" " * 4, break_long_words=False)
    if isinstance(value, str) and not set(value) & set("'\""):
        return f'"{repr(value)[1:-1]}"'
    return 'float("nan")' if value is None else repr(value)


def _arguments(options: dict[str, Any], **more: str) -> str:
    """Keyword arguments. Those in `more` are expressions."""
    given = options | {name: _Code(code) for name, code in more.items()}
    return ", ".join(f"*{v!r}" if k.startswith("*") else f"{_name(k)}={v!r}" for k, v in given.items())


# Whatever a template does not write itself goes through `name`, `literal` or `arguments`.
_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"name": _name, "literal": _literal}
_templates.globals |= {"refuse": _refuse, "arguments": _arguments}


def command(finding: Finding) -> str:
    """The command that measures the finding again."""
    asked = finding.path.partition("-")[0]
    path = ["--path", asked] * (asked in ("compile", "cuda"))
    return shlex.join(["optconform", "run", *path, *["--"] * finding.target.startswith("-"), finding.target])


def script(
    lookup: Lookup, finding: Finding, gap: Gap | None = None, source: str = "", inputs: bool = False
) -> str:
    """Python that plays the finding's scenario, or raises `Inexpressible`.

    With a `gap`, it stops at that step and prints `DIFFERS` or `matches` for the value that `source`
    expects there. With `inputs`, it prints whether a step wrote into its gradient.
    """
    results = lookup.results
    target, stored = results.targets.get(finding.target), results.scenarios.get(finding.scenario)
    if not target or not stored:
        raise Inexpressible("these results do not hold its scenario, as with a long run or a baseline")
    if target.kind == "recipe":
        raise Inexpressible("the target is a function that builds its own optimizer")
    if unknown := stored.keys() - {*_FIELDS, "inputs"}:
        raise Inexpressible(f"its scenario has {', '.join(sorted(unknown))}, which no script expresses")
    try:
        values = {**_FIELDS, **stored, **results.scenarios[stored["inputs"]]}
        values |= _target(lookup, finding) | _options(lookup, finding, values)
        values |= {"gap": gap, "source": source, "inputs": inputs, "total": len(values["gradients"])}
        values["steps"] = min(values["total"], gap.step if gap else 2 if inputs else 10**6)
        values["resume_at"] = values["total"] // 3
        values["resume"] = values["resume"] if values["resume_at"] < values["steps"] else ""
        if target.kind == "optimizer":
            values |= _data(values, elementwise=bool(target.family) and finding.kind != "recording")
        text = _templates.get_template(f"{values['library']}-{_name(target.kind)}.py.jinja").render(values)
    except jinja2.TemplateNotFound:
        raise Inexpressible("the report writes none for this framework") from None
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, jinja2.UndefinedError):
        raise Inexpressible("its stored scenario is not one that this optconform can read") from None
    if len(text) > _LONGEST:
        raise Inexpressible("its scenario is too large to print")
    return text.rstrip() + "\n"


def _target(lookup: Lookup, finding: Finding) -> dict[str, Any]:
    """How to import and call the target."""
    name, framework = finding.target, lookup.framework(finding.target)
    versions = lookup.results.environments[finding.environment].versions
    origin, _, own = name.rpartition(":")
    library = {"tensorflow": "keras", "tf_keras": "keras"}.get(framework, framework)
    if name.startswith("tf.compat.v1.") or (origin and framework == "tensorflow"):
        library = "v1"
    if library not in ("torch", "keras", "v1", "optax"):
        raise Inexpressible("the report writes none for this framework")
    backends = [finding.path.partition("-")[0], *(b for b in ("tensorflow", "jax", "torch") if b in versions)]
    return {
        "library": library,
        "framework": framework,
        "origin": origin,
        "call": _name(own or name),
        "about": f"{finding.label}, measured with {lookup.release(name, finding.environment)}",
        "dtype": _name(finding.dtype),
        "path": finding.path,
        "kernel": _KERNELS.get(finding.path, {}),
        "backend": next((b for b in backends if b in ("tensorflow", "jax", "torch")), "tensorflow"),
        "keras_3": framework != "tf_keras" and not versions.get("keras", "2.").startswith("2."),
        "identified": finding.status == "identified",
    }


def _options(lookup: Lookup, finding: Finding, values: dict[str, Any]) -> dict[str, Any]:
    """The constructor's and the groups' options, with items such as `betas[1]` joined into tuples."""
    defaults = {
        trait.removeprefix("default:"): found[0].answer
        for trait, found in lookup.traits(finding).items()
        if trait.startswith("default:")
    }

    def whole(name: str) -> list[float]:
        items = (text for key, text in sorted(defaults.items()) if key.startswith(name + "["))
        return [0.0 if text == "off" else float(text) for text in items]

    def joined(flat: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for key, value in flat.items():
            name, _, index = key.rstrip("]").partition("[")
            if index:
                items = dict(enumerate(options.get(name) or base.get(name) or whole(name)))
                items[int(index)] = value
                value = tuple(items[i] for i in range(len(items)))
            options[name] = _Code(value["code"]) if isinstance(value, dict) else value
        return options

    options = joined(values["options"], {})
    usual = "lr" if lookup.framework(finding.target) == "torch" else "learning_rate"
    named = (name for name in (usual, *_RATE_NAMES) if defaults.get(name, "off") != "off" or name in options)
    rate = next(named, usual) if ":" in finding.target else usual
    groups = [joined(group, options) for group in values["groups"]]
    factors = [group.pop("lr", 1.0) for group in groups]
    return {"options": options, "rate": rate, "groups": groups, "factors": factors, "known": set(defaults)}


def _data(values: dict[str, Any], elementwise: bool) -> dict[str, Any]:
    """The numbers that the script needs: those of its steps and, if the rule allows, of one element."""
    steps, gap, lanes = values["steps"], values["gap"], values["lanes"]
    shapes = [[int(n) for n in shape] for shape in values["shapes"]] or [[len(values["theta0"])]]
    data = {name: values[name] and values[name][:steps] for name in ("gradients", "thetas", "lr", "rows")}
    data |= {name: [k for k in values[name] if k < steps] for name in ("missing", "overflows")}
    data |= {"theta0": values["theta0"], "curvature": values["curvature"]}
    size = len(values["theta0"]) * (steps + 1) * (2 if values["thetas"] else 1)
    element = gap.coordinate if gap else 0
    # An unexplained result may come from elements acting on each other, so it keeps them all if it can.
    single = (elementwise and (values["identified"] or size > _FEW_NUMBERS)) or not gap
    if single:
        column = lanes[element] if lanes else element
        for name in ("theta0", "gradients", "thetas", "curvature"):
            data[name] = data[name] and np.array(data[name], float)[..., column].tolist()
    elif lanes or size > _MOST_NUMBERS:
        raise Inexpressible("its scenario is too large to print")
    if not np.isfinite(np.array(data["gradients"], float)).all():
        raise Inexpressible("a results file cannot hold its gradients, which are not finite")
    return data | {
        "changes": {_name(name): each[:steps] for name, each in values["changes"].items()},
        "shapes": [tuple(shape) for shape in shapes],
        "ends": np.cumsum([math.prod(shape) for shape in shapes])[:-1].tolist(),
        "single": single,
        "element": element,
        "jump": int(values["jump"]) if steps > 1 else 0,
    }
