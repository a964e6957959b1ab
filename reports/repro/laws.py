"""Writes the script that shows a broken law, with only the target's framework and NumPy."""

import math
from typing import Any

import jinja2
import numpy as np

from ..findings import Finding
from ..lookup import Lookup
from . import code, scripts
from .code import Inexpressible

_UNSTORED: dict[str, Any] = {
    **dict.fromkeys(["shapes", "groups", "own_groups", "dtypes"], ()),
    **dict.fromkeys(["resume", "layout"], ""),
    "resume_at": 0,
    "options": {},
}
"""The fields of a scenario that these scripts read, with the values that a results file leaves out."""
_ANYWHERE = ("finite", "resume")
_LAWS = {"keras": (*_ANYWHERE, "groups")}
"""The laws that a framework's templates can show. torch's show all."""
_SCALE = 256
"""The laws' numbers are whole multiples of 1/256, and are shorter to print as such."""
_ROUNDING = 1e-5
"""The least difference that a script calls one."""


def script(lookup: Lookup, finding: Finding) -> str:
    """Returns Python that makes both runs of the law, and prints `BROKEN` or `holds`.

    Raises `Inexpressible` if there is no such script.
    """
    results = lookup.results
    target, stored = results.targets.get(finding.target), results.scenarios.get(finding.scenario)
    if not target or not stored or "variations" not in finding.case.events:
        raise Inexpressible("these results do not hold its scenario, as with a baseline")
    try:
        values = {**_UNSTORED, **stored, **results.scenarios[stored["inputs"]]}
        values |= scripts.target_values(lookup, finding) | _law_values(finding, values)
        if values["library"] != "torch" and finding.case.name not in _LAWS.get(values["library"], _ANYWHERE):
            raise Inexpressible("the report writes none for this law in this framework")
        groups = scripts.option_values(lookup, finding, {**values, "groups": values["own_groups"]})
        # `option_values` takes a group's `lr` for a factor, and leaves it out of the group.
        values["own_groups"] = [
            {**options, **({"lr": own["lr"]} if "lr" in own else {})}
            for options, own in zip(groups["groups"], values["own_groups"], strict=True)
        ]
        values |= {"options": groups["options"], "rate": groups["rate"]}
        template = code.templates.get_template(f"law-{values['library']}-{code.name(target.kind)}.py.jinja")
        return template.render(values).rstrip() + "\n"
    except jinja2.TemplateNotFound:
        raise Inexpressible("the report writes none for this framework") from None
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, jinja2.UndefinedError):
        raise Inexpressible("its stored scenario is not one that this optconform can read") from None


def _law_values(finding: Finding, scenario: dict[str, Any]) -> dict[str, Any]:
    gap, variations = finding.gap, list(finding.case.events["variations"])
    steps = gap.step if gap and len(variations) == 1 else len(scenario["gradients"])
    shapes = [tuple(map(int, shape)) for shape in scenario["shapes"]]
    bound = float(gap.bound or 0.0) if gap else _ROUNDING
    return {
        "law": code.name(finding.case.name.replace("-", "_")),
        "variations": variations,
        "steps": steps,
        "resume_at": int(scenario["resume_at"]),
        "shapes": shapes,
        "ends": np.cumsum([math.prod(shape) for shape in shapes], dtype=int)[:-1].tolist(),
        "scale": _SCALE,
        "theta0": _whole_numbers(scenario["theta0"]),
        "gradients": _whole_numbers(scenario["gradients"][:steps]),
        "bound": bound if len(variations) == 1 else max(bound, _ROUNDING),
    }


def _whole_numbers(values: list[Any]) -> Any:
    return np.round(np.array(values, float) * _SCALE).astype(int).tolist()
