"""Writes a script that repeats a finding with only its framework and NumPy."""

import math
import shlex
from typing import Any

import numpy as np

from ..findings import Finding, Gap
from ..lookup import Lookup
from . import calls, code
from .code import Inexpressible

__all__ = ["Inexpressible", "command", "script"]

_MOST_NUMBERS = 240
"""A script holds no more input numbers than this."""
_FEW_NUMBERS = 32
_MOST_CHARACTERS = 8000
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


def command(lookup: Lookup, finding: Finding) -> str:
    """Returns the command that measures the finding again."""
    words, target = ["optconform", "run"], lookup.as_typed(finding.target)
    if on_request := calls.path_option(finding):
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
        raise Inexpressible("the target is not built or stepped in the usual way")
    if unknown := stored.keys() - {*_UNSTORED, "inputs"}:
        raise Inexpressible(f"its scenario has {', '.join(sorted(unknown))}, which no script expresses")
    with code.reading_scenario():
        values = {**_UNSTORED, **stored, **results.scenarios[stored["inputs"]]}
        values |= {"gap": gap, "source": source, "inputs": inputs}
        values |= calls.target_values(lookup, finding)
        values |= calls.option_values(lookup, finding, values)
        values |= _steps(values)
        # In a scenario's `groups`, `lr` is a factor on the optimizer's learning rate.
        values["factors"] = [group.pop("lr", 1.0) for group in values["groups"]]
        if target.kind == "optimizer":
            values |= _numbers(values, is_elementwise=bool(target.family) and finding.kind != "recording")
        text = code.render(f"{values['library']}-{target.kind}.py.jinja", values)
    if len(text) > _MOST_CHARACTERS:
        raise Inexpressible("its scenario is too large to print")
    return text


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
    count = len(values["theta0"]) * (steps + 1)
    if values["thetas"]:
        count *= 2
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
    if not all(name.isidentifier() for name in values["changes"]):
        raise Inexpressible("it changes one item of a tuple, such as `betas`, during the run")
    return numbers | {
        "changes": {code.name(name): each[:steps] for name, each in values["changes"].items()},
        "shapes": [tuple(shape) for shape in shapes],
        "ends": np.cumsum([math.prod(shape) for shape in shapes])[:-1].tolist(),
        "single": is_single,
        "element": element,
        "jump": int(values["jump"]) if steps > 1 else 0,
    }
