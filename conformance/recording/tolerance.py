"""Turns a trajectory into a recording, with the tolerance of each step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from optconform.adapters.scenario import Scenario, Trajectory
from optconform.probing.roles import ALIASES
from optconform.reference.bounded import PRECISIONS
from optconform.reports.findings import Recording

from .scenarios import scripted_parameters

UNITS = 64
"""A step's tolerance, in unit roundoffs of max|Δθ| + max|θ|. Harmless differences reach about 10."""
_HALF_UNITS = 16
"""The same for half-precision parameters, whose kernels compute in float32 and round fewer times."""
HALF = ("bfloat16", "float16")
_ROWS = 50
"""A longer run is stored as the means of this many stretches."""
_FLOAT32 = PRECISIONS["float32"].u


def recording(
    scenario: Scenario, trajectory: Trajectory, defaults: Mapping[str, Any], inner_dtype: str = ""
) -> Recording:
    """What is stored of a played scenario. `inner_dtype` is a coarser one that the step computes in."""
    chosen = {**defaults, **scenario.options, **scenario.inner}
    coarser = [inner_dtype, *(value for value in chosen.values() if value in HALF)]
    units = [UNITS * PRECISIONS[dtype or "float32"].u for dtype in coarser]
    if scenario.dtype in HALF:
        units.append(_HALF_UNITS * PRECISIONS[scenario.dtype].u)
    tolerance = trajectory.updates * max(units)

    holds: Any
    stride = max(1, scenario.steps // _ROWS)
    if scenario.thetas is None:
        holds, rows = "rates", trajectory.theta if trajectory.theta.size else _recipe_rates(trajectory)
        rates = np.abs(np.nan_to_num(rows[:, :2] if trajectory.theta.size else rows, posinf=0))
        bound = tolerance * np.maximum.accumulate(rates.max(axis=1))
    else:
        holds = "parameters" if scenario.lanes is None else "lanes"
        rows, before = _by_lane(scenario, trajectory)
        largest_move = np.where(np.isfinite(rows), np.abs(rows - before), 0).max(axis=1)
        bound = tolerance * (largest_move + np.abs(before).max(axis=1))
        bound += _condition(scenario, chosen) * _FLOAT32 * largest_move
        if any(defaults.get(name) and chosen[name] == 0 for name in (*ALIASES["beta2"], *ALIASES["rho"])):
            bound += 2 * _FLOAT32 * _fall_of_squares(scenario.gradients[: len(bound)]) * largest_move
        if scenario.dtype == "float16":
            # Once a gradient overflows, equal formulas part: one gives infinity, and another NaN.
            overflows = (np.abs(scenario.gradients[: len(bound)]) > np.finfo(np.float16).max).any(axis=1)
            bound[np.logical_or.accumulate(overflows)] = np.inf
        if stride > 1 or not before.any():
            holds, rows = "updates", rows - before

    table = np.column_stack([rows, bound])
    starts = np.arange(0, len(table), stride)
    with np.errstate(invalid="ignore"):
        table = np.add.reduceat(table, starts) / np.diff(starts, append=len(table))[:, None]
    return Recording(rows.shape[1], stride, trajectory.altered, _stored(table), holds)


def _stored(table: np.ndarray) -> bytes:
    """Every NaN and every zero gets the same bits. A tolerance is cut to 8 bits, so that it packs well."""
    with np.errstate(over="ignore"):
        values = np.where(np.isnan(table), np.nan, table + 0.0).astype("<f4", order="C")
    values.view("<u4")[:, -1] &= 0xFFFF0000
    return values.tobytes()


def _condition(scenario: Scenario, options: Mapping[str, Any]) -> float:
    """The unit roundoffs of a move that are added for the formula's own conditioning."""
    # Whether 1 − β is rounded before or after the subtraction moves a step by u/(1 − β).
    betas = [value for value in options.values() if type(value) is float and 0.5 < value < 1]
    long_sum = 0 if scenario.lanes is None else 4 * len(scenario.lanes) ** 0.5  # as in a norm
    return max((1 / (1 - beta) for beta in betas), default=0) + long_sum


def _fall_of_squares(gradients: np.ndarray) -> np.ndarray:
    """For each step, the largest factor by which a squared gradient is less than in the step before.

    At β₂ = 0, a kernel that writes the average as v + (1 − β₂)(g² − v) keeps the rounding of the old v.
    """
    squares = gradients**2
    before = np.vstack([np.zeros_like(squares[:1]), squares[:-1]])
    return np.divide(before, squares, np.zeros_like(squares), where=squares > 0).max(axis=1)


def _recipe_rates(trajectory: Trajectory) -> np.ndarray:
    """Each tensor's learning rate, then the momentum if it changes."""
    settings = trajectory.settings
    varying = [
        block[:, :1] for name, block in sorted(settings.items()) if name != "lr" and np.ptp(block[:, 0])
    ]
    return np.hstack([settings.get("lr", np.zeros((1, 1))), *varying])


def _by_lane(scenario: Scenario, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray]:
    """θ after and before each step. A lane gives two columns: its least and its greatest element."""
    assert scenario.thetas is not None
    after, before = trajectory.theta, scenario.thetas[: len(trajectory.theta)]
    lanes = np.arange(before.shape[1]) if scenario.lanes is None else scenario.lanes[trajectory.elements]
    if scenario.dtypes and scenario.dtypes[0] in HALF:
        # One tolerance serves a whole row, so a half-precision tensor among finer ones counts as unmoved.
        elements = np.arange(len(lanes)) if trajectory.elements is None else trajectory.elements
        after = np.where(elements < np.prod(scenario.shapes[0]), before[:, lanes], after)
    if scenario.lanes is None:
        return after, before
    ends = [
        end(after[:, lanes == lane], axis=1) for lane in range(before.shape[1]) for end in (np.min, np.max)
    ]
    return np.column_stack(ends), np.repeat(before, 2, axis=1)


def starts(stored: Recording) -> np.ndarray:
    """What each row would hold had the step not moved. A learning rate is its own size, so that is 0."""
    steps = len(stored.table())
    if stored.holds == "parameters":
        return scripted_parameters(steps, stored.columns)
    if stored.holds == "lanes" and stored.columns % 2 == 0:
        return np.repeat(scripted_parameters(steps, stored.columns // 2), 2, axis=1)
    return np.zeros((steps, stored.columns))


def nudged(scenario: Scenario, attempt: int) -> Scenario:
    """The same scenario with its gradients a few float32 roundings off, as another CPU's would be."""
    roundings = np.random.RandomState(7 + attempt).choice([-4, -2, 2, 4], scenario.gradients.shape)
    return replace(scenario, gradients=scenario.gradients * (1 + roundings * _FLOAT32), gradient_dtype="")


def controlled(stored: Recording, twins: Sequence[Recording | None]) -> Recording:
    """The recording, with each step that rounding or chance decides left undecided. None is a failed twin.

    Among several twins, such a step holds the median. The run itself may have taken a rare branch, and a
    baseline that saw only the usual one would call that a change.
    """
    table = stored.table()
    controls = [twin.table() for twin in twins if twin and twin.table().shape == table.shape]
    unsteady = np.full(len(table), len(controls) < len(twins))
    for control in controls:
        with np.errstate(invalid="ignore"):
            apart = np.abs(table - control)[:, :-1] > table[:, -1:] / 2
        unsteady |= (apart | (np.isfinite(table) != np.isfinite(control))[:, :-1]).any(axis=1)
    if len(controls) > 1:
        table[unsteady] = np.sort([table, *controls], axis=0)[len(controls) // 2][unsteady]
    return without(structs.replace(stored, values=_stored(table)), unsteady)


def without(stored: Recording, steps: np.ndarray) -> Recording:
    """The recording with those steps left undecided."""
    table = stored.table()
    table[steps, -1] = np.inf
    return structs.replace(stored, values=_stored(table))


def undecided(stored: Recording) -> np.ndarray:
    """Which steps are left undecided."""
    return np.isinf(stored.table()[:, -1])


def resolution(stored: Recording) -> float:
    """The smallest change that it would show, as a share of the update. It is infinite if nothing moves."""
    table = stored.table()
    with np.errstate(all="ignore"):
        moves = np.abs(table[:, :-1] - starts(stored))
        shares = table[:, -1] / np.where(np.isfinite(moves), moves, 0).max(axis=1)
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).min())


def is_telling(stored: Recording) -> bool:
    """Whether a fault could show in it: at least half of its steps are decided, and something moves."""
    return undecided(stored).mean() <= 0.5 and resolution(stored) < 1
