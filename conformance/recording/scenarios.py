"""Expands a case to the arrays that an adapter plays."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from optconform.adapters.scenario import Info, Scenario
from optconform.probing import inputs
from optconform.reports.findings import Case

from . import fixed, options
from .events import EVENTS, TENSORS, options_set_by

MOST_STEPS = 10_000
"""No case is longer."""
_EXTREMES = (1, 0, 2.0**24, 1)
"""Factors of each step's gradient. One that is all zeros, or huge, tempts a release to skip or clip it."""
_IN_LANES = 100
"""The number of elements past which a scenario repeats a few columns, its lanes."""


@dataclass(frozen=True)
class Stage:
    """What every case of one target is played on."""

    info: Info
    shapes: list[list[int]]
    sparse_only: bool = False
    own_rate: bool = False
    """Whether it is a recipe whose learning rate cannot be set."""


@functools.lru_cache(64)
def scripted_parameters(steps: int, size: int) -> np.ndarray:
    """θ before each step. It is mostly small, so that a small move shows, and at times large, for decay."""
    return inputs.dyadic(6, steps, size) * 2.0 ** np.resize([-10, 0, -10, 3, -10, -10], steps)[:, None]


def expand(case: Case, stage: Stage, path: str) -> Scenario:
    """The scenario of a case. Raises `ValueError` if it has an event that this optconform does not know."""
    try:
        steps = case.events["steps"]
        if not 0 < steps <= MOST_STEPS:
            raise ValueError(steps)
        fields: dict[str, Any] = {"path": path, **_options(case, stage.info)}
        for name, value in sorted(case.events.items()):
            fields |= EVENTS[name].fields(value, steps)
        if stage.info.kind == "schedule":
            return Scenario(np.zeros(0), np.zeros((steps, 0)), **fields)
        if "rates-only" in case.events:
            size = sum(map(math.prod, stage.shapes))
            return Scenario(np.zeros(size), np.zeros((steps, 0)), stage.shapes, **fields)
        return _with_steps(case, stage, fields)
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"the case {case.label} is not one that this optconform can play") from None


def _options(case: Case, info: Info) -> dict[str, Any]:
    """The fields that hold the options of the target, and of the optimizer that it wraps."""
    inner_names = options.inner_names(info)
    own = fixed.required(info)
    if case.name and "stretched" in case.events:
        own |= fixed.stretched(info, case.events["stretched"])
    # `lr` may be an older name for the learning rate, and a release may heed only one of the two.
    if info.kind == "optimizer" and info.rate and "defaults" not in case.events and "lr" not in case.options:
        own[info.rate] = fixed.LEARNING_RATE
    own |= {name: value for name, value in case.options.items() if name not in inner_names}
    inner = {inner_names[name]: value for name, value in case.options.items() if name in inner_names}
    # A stored case has lost its order. Sorted, a whole list comes before the elements that are set in it.
    return {
        "options": options.for_worker(info, dict(sorted(own.items()))),
        "inner": dict(sorted(inner.items())),
    }


def _with_steps(case: Case, stage: Stage, fields: dict[str, Any]) -> Scenario:
    events, info, steps = case.events, stage.info, case.events["steps"]
    shapes = _shapes(events.get("tensors", ""), stage)
    size, lanes = sum(map(math.prod, shapes)), None
    if size > _IN_LANES:
        lanes = inputs.lanes(shapes, 3) % 6
        size = int(lanes.max()) + 1
    gradients, thetas = _gradients(events, steps, size, lanes is None), scripted_parameters(steps, size)
    if "zero-parameters" in events:
        thetas = np.zeros_like(thetas)

    if stage.sparse_only:
        fields = EVENTS["sparse"].fields("rows", steps) | fields
    if "rows" in fields:
        fields["rows"] = [fields["rows"][k % len(fields["rows"])] for k in range(steps)]
        inputs.keep_rows(gradients, shapes[0], fields["rows"])
    if info.kind == "recipe" and not stage.own_rate and not events.keys() & {"defaults", "own-schedule"}:
        fields.setdefault("lr", np.full(steps, fixed.LEARNING_RATE))
    if "mixed-dtypes" in events:
        fields["dtypes"] = ["float32"] * len(shapes)
        fields["dtypes"][0] = events["mixed-dtypes"]
    if own := _options_of(events, "group", info):
        first = {"lr" if name == info.rate else name: value for name, value in own.items()}
        fields["groups"] = [first] + [{}] * (len(shapes) - 1)
    varying = _options_of(events, "varying", info)
    fields["changes"] = {
        name: value * np.resize([1, 1, 0.75, 0.75], steps) for name, value in varying.items()
    }
    is_complex = events.get("tensors") == "complex"
    return Scenario(thetas[0], gradients, shapes, lanes, thetas=thetas, complex=is_complex, **fields)


def _shapes(tensors: str, stage: Stage) -> list[list[int]]:
    if not tensors:
        return stage.shapes
    shapes = TENSORS[tensors]
    if len(stage.shapes[-1]) > 1:
        return shapes
    # The shapes of a bias stand as matrices in the table, for the targets that take nothing else.
    if tensors in ("large", "square"):
        return [shapes[0], shapes[-1][1:]]
    return [shape[1:] for shape in shapes] if tensors == "many" else shapes


def _gradients(events: dict[str, Any], steps: int, size: int, with_tiny: bool) -> np.ndarray:
    gradients = inputs.dyadic(5, steps, size) * 2.0 ** -np.resize([0, 0, 3, 5, 1, 0, 2], steps)[:, None]
    if with_tiny:
        gradients[:, -3:] *= 2.0 ** np.array([-10, -24, -48])[-size:]  # where a default ε matters
    if "extremes" in events:
        # A huge gradient hides all that comes after it, so in a longer case the extremes come last.
        gradients[-len(_EXTREMES) :] *= np.array(_EXTREMES)[:, None]
        gradients[-1, 0] = np.inf
    if "gradient-dtype" in events:
        # Products of powers of two are exact in any dtype, so what then rounds is the optimizer's state.
        gradients = np.ldexp(np.sign(gradients), np.frexp(gradients)[1])
    if "zero-gradient" in events:
        gradients[:2] = 0
    return gradients


def _options_of(events: dict[str, Any], event: str, info: Info) -> dict[str, Any]:
    """The options of a `group` or `varying` event, each with its value."""
    given = options_set_by(event, events)
    return {name: fixed.value(info, name) if value is None else value for name, value in given.items()}
