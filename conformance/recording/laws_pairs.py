"""Builds the pairs of runs that put each law to the test, for one target and path."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optconform.adapters.scenario import Info, Path, Scenario
from optconform.probing import inputs

from . import options
from .laws import Variation
from .laws_runs import Pair

RATE = 0.125


@dataclass(frozen=True)
class Size:
    """The tensors and the length of a run, and the steps at which it is resumed."""

    shapes: list[list[int]]
    steps: int
    resume_points: tuple[int, ...]


USUAL = Size([[3, 2], [2, 2, 1, 2], [3]], 12, (1, 4, 7))
"""A matrix, a convolution's kernel and a bias, for long enough that a warm-up or a look-ahead is over."""
MATRICES = Size([[3, 2], [2, 4], [1, 3]], 12, (1, 4, 7))
BRIEF = Size([[2, 2], [3]], 5, (3,))
"""For a path whose steps are slow."""
SCHEDULE = Size([], 16, (1, 3, 4, 5, 9))
_HALF_WIDTH = 16
"""In half precision a small error shows only where it changes a rounding, so that takes more elements."""
_COMPLEX_SHAPES = [[2, 2, 2], [2, 2]]
_STATEFUL = ("amsgrad", "centered", "use_ema", "gradient_accumulation_steps")
"""The options that add to the state, which even a slow path is resumed with."""


def scenario(info: Info, path: Path, size: Size, given: dict[str, Any], dtype: str = "float32") -> Scenario:
    """A plain run with these options."""
    if info.kind == "schedule":
        return Scenario(np.zeros(0), np.zeros((size.steps, 0)), options=given, path=path.name)
    count = sum(map(math.prod, size.shapes))
    theta0, gradients = inputs.dyadic(11, count) / 4, inputs.dyadic(12, size.steps, count)
    return Scenario(theta0, gradients, size.shapes, options=given, dtype=dtype, path=path.name)


def usual_options(info: Info) -> dict[str, Any]:
    """Momentum and weight decay where the target has them, and a learning rate at which steps show."""
    rate = {info.rate: RATE} if info.rate and info.kind == "optimizer" else {}
    return {**options.required(info), **options.ordinary(info, "momentum", "weight_decay"), **rate}


def features(info: Info, path: Path) -> list[dict[str, Any]]:
    """The options that turn on another piece of code, each with those that it needs."""
    names = list(_STATEFUL)
    if not path.slow:
        names += [name for name, default in info.options.items() if isinstance(default, bool)]
    found = []
    for name in dict.fromkeys(names):
        chosen = options.ordinary(info, name)
        if name in chosen and name != "maximize":  # that has a law of its own
            found.append(chosen)
    return found


def pairs(variation: Variation, info: Info, plain: Scenario, size: Size) -> Iterator[Pair]:
    """The pairs that vary `plain` in this way. There are none if the target cannot express it."""
    if variation.needs and variation.needs not in (*info.events, *info.options):
        return
    if variation.name == "resumed":
        yield from _resumed(variation, info, plain, size)
    elif variation.name == "state":
        if info.resumes:
            resumed = replace(plain, resume=info.resumes[0], resume_at=size.resume_points[0])
            yield Pair(variation, [resumed], replace(resumed, **variation.fields))
    elif variation.name == "own-options":
        yield from _own_options(variation, info, plain)
    elif variation.name == "own-dtypes":
        # The coarsest comes first, where code that takes one dtype for a whole group would take it from.
        dtypes = np.resize(["bfloat16", "float32", "float64"], len(plain.shapes)).tolist()
        apart = [replace(one, dtype=dtype) for one, dtype in zip(alone(plain), dtypes, strict=True)]
        yield Pair(variation, apart, replace(plain, dtypes=dtypes))
    elif variation.name == "maximize":
        maximizing = replace(plain, options={**plain.options, "maximize": True})
        yield Pair(variation, [replace(plain, gradients=-plain.gradients)], maximizing)
    elif variation.name == "complex":
        parts = _reshaped(plain, _COMPLEX_SHAPES)
        yield Pair(variation, [parts], replace(parts, **variation.fields))
    else:
        yield Pair(variation, [plain], replace(plain, **variation.fields))


def _resumed(variation: Variation, info: Info, plain: Scenario, size: Size) -> Iterator[Pair]:
    for index, method in enumerate(info.resumes):
        # Every method saves an optimizer's state at once, so one of them is enough to try every point.
        every_point = index == 0 or info.kind == "schedule"
        for point in size.resume_points if every_point else size.resume_points[-1:]:
            # A later method may raise: its users can fall back on the first.
            asked = replace(variation, may_refuse=index > 0)
            yield Pair(asked, [plain], replace(plain, resume=method, resume_at=point))


def _own_options(variation: Variation, info: Info, plain: Scenario) -> Iterator[Pair]:
    """The second tensor's group gets another value of one option at a time."""
    if info.kind == "schedule":
        # The second group's rates must not depend on what the first group's rate is.
        alike = replace(plain, own_groups=[{"lr": 0.25}, {"lr": 0.25}])
        unlike = replace(plain, own_groups=[{"lr": 0.5}, {"lr": 0.25}])
        yield Pair(variation, [alike], unlike, columns=slice(1, 2))
        return
    now = {**info.options, **plain.options}
    for name in options.settable(info):
        if type(now.get(name)) not in (int, float):
            continue
        value = RATE / 2 if name == info.rate else _another(info, name, now[name])
        groups: list[dict[str, Any]] = [{} for _ in plain.shapes]
        groups[1] = {name: value}
        apart = [
            replace(one, options={**one.options, **group})
            for one, group in zip(alone(plain), groups, strict=True)
        ]
        yield Pair(variation, apart, replace(plain, own_groups=groups))


def _another(info: Info, name: str, value: float) -> float:
    """An ordinary value for an option, other than the one that it has."""
    ordinary = next((each for each in options.values(info, name) if type(each) in (int, float)), value)
    if ordinary != value:
        return ordinary
    return value + 1 if isinstance(value, int) else value / 2


def alone(plain: Scenario) -> list[Scenario]:
    """A run for each tensor by itself."""
    ends = np.cumsum([math.prod(shape) for shape in plain.shapes])[:-1]
    parts = zip(
        np.split(plain.theta0, ends), np.split(plain.gradients, ends, axis=1), plain.shapes, strict=True
    )
    return [replace(plain, theta0=theta0, gradients=rows, shapes=[shape]) for theta0, rows, shape in parts]


def _reshaped(plain: Scenario, shapes: list[list[int]]) -> Scenario:
    count = sum(map(math.prod, shapes))
    return replace(plain, theta0=plain.theta0[:count], gradients=plain.gradients[:, :count], shapes=shapes)


def in_half_precision(size: Size) -> Size:
    """A short run over more elements, which is resumed at once."""
    return Size([[4, _HALF_WIDTH], size.shapes[-1]], 3, (1,))


def with_zero_gradient(plain: Scenario) -> Scenario:
    """Steps with no signal. The last tensor starts at zero too, as a bias does."""
    theta0 = plain.theta0.copy()
    theta0[-math.prod(plain.shapes[-1]) :] = 0
    return replace(plain, theta0=theta0, gradients=np.zeros_like(plain.gradients))


def rotated(rows: np.ndarray) -> np.ndarray:
    """Complex numbers, given as their two parts, each multiplied by (3 + 4i)/5."""
    return (np.ascontiguousarray(rows).view(complex) * (0.6 + 0.8j)).view(float)
