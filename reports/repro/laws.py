"""Writes the script that shows a broken law, with only the target's framework and NumPy."""

import math
from typing import Any

import numpy as np

from ..findings import Finding
from ..lookup import Lookup
from . import calls, code
from .code import Inexpressible

_UNSTORED: dict[str, Any] = {
    **dict.fromkeys(["shapes", "groups", "own_groups", "dtypes"], ()),
    **dict.fromkeys(["resume", "layout"], ""),
    "resume_at": 0,
    "options": {},
}
"""The fields of a scenario that these scripts read, with the values that a results file leaves out."""
_IN_EVERY_FRAMEWORK = ("finite", "resume")
_LAWS = {"keras": (*_IN_EVERY_FRAMEWORK, "groups")}
"""The laws that a framework's templates can show. torch's show all."""
_SCALE = 256
"""The laws' numbers are whole multiples of 1/256, and are shorter to print as such."""
_ROUNDING = 1e-5
"""Without a measured bound, a script takes a smaller difference than this for rounding."""


def script(lookup: Lookup, finding: Finding) -> str:
    """Returns Python that makes both runs of the law, and prints `BROKEN` or `holds`.

    Raises `Inexpressible` if there is no such script.
    """
    results = lookup.results
    target, stored = results.targets.get(finding.target), results.scenarios.get(finding.scenario)
    if not target or not stored or "variations" not in finding.case.events:
        raise Inexpressible("these results do not hold its scenario, as with a baseline")
    with code.reading_scenario():
        values = {**_UNSTORED, **stored, **results.scenarios[stored["inputs"]]}
        values |= calls.target_values(lookup, finding)
        library = values["library"]
        if library != "torch" and finding.case.name not in _LAWS.get(library, _IN_EVERY_FRAMEWORK):
            raise Inexpressible("the report writes none for this law in this framework")
        values |= calls.option_values(lookup, finding, values)
        values |= _law_values(finding, values)
        return code.render(f"law-{library}-{code.name(target.kind)}.py.jinja", values)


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
