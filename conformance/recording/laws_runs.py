"""Plays the two runs of a law, and decides whether they differ by more than rounding and chance explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np

from optconform.adapters.scenario import Scenario
from optconform.probing.judge import Fit, number
from optconform.reference.bounded import PRECISIONS
from optconform.reports.findings import Gap
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from .laws import Variation

_UNITS = 64
"""What rounding may move a step by, in unit roundoffs of the update. The gate allows as much."""
_HALF_UNITS = 8
"""The same for half precision, where 64 would be a quarter of the update."""
_CONTROLS = 3
"""How often the plain run is repeated, to see how far chance and rounding alone move it."""
_CLEAR_FACTOR = 30
"""A difference counts only if it is this many times what the controls show."""

Outcome = Literal["holds", "broken", "undecidable", "refused"]


@dataclass(frozen=True)
class Pair:
    """The two runs of a law."""

    variation: Variation
    plain: Sequence[Scenario]
    """The first run. Where there are several, each trains some of the tensors, in order."""
    varied: Scenario
    columns: slice | None = None
    """Those of the trajectories that are compared, if not all."""


@dataclass(frozen=True)
class Ruling:
    """What one pair showed."""

    pair: Pair
    outcome: Outcome
    gap: Gap | None = None
    failure: Failed | None = None
    """What the second run raised."""
    reason: str = ""
    """Why it is undecidable or was refused."""


class Player:
    """Plays each scenario of one target once, however many laws ask for it."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.played: dict[bytes, np.ndarray | Failed] = {}
        self.inner_dtype = ""
        """A half-precision type that the steps compute in."""

    def rows(self, *scenarios: Scenario) -> np.ndarray:
        """Returns the trajectories, side by side. Raises `Failed`."""
        return np.hstack([self._rows(scenario) for scenario in scenarios])

    def _rows(self, scenario: Scenario) -> np.ndarray:
        key = msgspec.msgpack.encode(vars(scenario), enc_hook=lambda array: (array.shape, array.tobytes()))
        if key not in self.played:
            try:
                trajectory = self.subject.play(scenario)
                self.played[key] = trajectory.theta
                self.inner_dtype = self.inner_dtype or trajectory.inner_dtype
            except Failed as failure:
                self.played[key] = failure
        played = self.played[key]
        if isinstance(played, Failed):
            raise played
        return played

    def judge(self, pair: Pair) -> Ruling:
        """Plays the pair and, only if its runs differ, the controls."""
        try:
            expected = self.rows(*pair.plain)
        except Failed as failure:
            return Ruling(pair, "refused", reason=str(failure))
        if not np.isfinite(expected).all():
            return Ruling(pair, "undecidable", reason="Even the plain run is not finite.")
        try:
            observed = self.rows(pair.varied)
        except Failed as failure:
            if failure.stage in ("unsupported", "stopped", "hung") or pair.variation.may_refuse:
                return Ruling(pair, "refused", reason=str(failure))
            return Ruling(pair, "broken", failure=failure)
        if observed.shape != expected.shape:
            steps = len(observed)
            raised = Failed("step", "", f"it stops after {steps} steps, and not {len(expected)}")
            return Ruling(pair, "broken", failure=raised)
        if pair.columns:
            compared, observed = observed[:, pair.columns], expected.copy()
            observed[:, pair.columns] = compared
        bound = self._bound(pair, expected)
        if _within(observed, expected, bound):
            return Ruling(pair, "holds")
        if pair.varied.dtypes:
            bound = bound + 2 * self._cost_of_dtypes(pair, expected)
        for index in range(1, _CONTROLS + 1):
            bound = np.maximum(bound, _CLEAR_FACTOR * self._spread(pair, expected, index))
            if _within(observed, expected, bound):
                reason = "Chance or rounding alone moves its steps by as much as the two runs differ."
                return Ruling(pair, "undecidable", reason=reason)
        return Ruling(pair, "broken", _gap(pair.varied, observed, expected, bound))

    def close(self, pair: Pair, observed: np.ndarray, expected: np.ndarray) -> bool:
        """Whether two other trajectories are as near as rounding allows this pair's to be."""
        return _within(observed, expected, self._bound(pair, expected))

    def _unit(self, pair: Pair) -> float:
        """The rounding that one step may add, as a share of the update."""
        coarse = {*pair.varied.dtypes, pair.varied.dtype, self.inner_dtype} & {"bfloat16", "float16"}
        if coarse and not pair.variation.same_arithmetic:
            return _HALF_UNITS * max(PRECISIONS[dtype].u for dtype in coarse)
        return _UNITS * PRECISIONS["float32"].u

    def _bound(self, pair: Pair, expected: np.ndarray) -> np.ndarray:
        """How far rounding can part the runs, at each step and element."""
        unit = self._unit(pair)
        if not pair.varied.gradients.size:
            peak_so_far = np.maximum.accumulate(np.abs(expected).max(axis=1, keepdims=True))
            return np.broadcast_to(unit * peak_so_far, expected.shape)
        updates = np.abs(_updates(pair.varied, expected)).max(axis=1, keepdims=True)
        return np.cumsum(unit * updates + 4 * PRECISIONS["float32"].u * np.abs(expected), axis=0)

    def _cost_of_dtypes(self, pair: Pair, expected: np.ndarray) -> Any:
        """How far its dtype takes each tensor from float32, in which a run of mixed dtypes may step it."""
        try:
            return np.abs(expected - self.rows(*(replace(plain, dtype="float32") for plain in pair.plain)))
        except Failed:
            return np.inf

    def _spread(self, pair: Pair, expected: np.ndarray, seed: int) -> Any:
        """How far the plain run moves, up to each step, with other random numbers and other rounding."""
        nudge = 0 if pair.variation.same_arithmetic else 4 * PRECISIONS["float32"].u
        random = np.random.RandomState(seed)

        def nudged(values: np.ndarray) -> np.ndarray:
            return values * (1 + nudge * random.uniform(-1, 1, values.shape))

        controls = [
            replace(plain, seed=seed, theta0=nudged(plain.theta0), gradients=nudged(plain.gradients))
            for plain in pair.plain
        ]
        try:
            rows = self.rows(*controls)
        except Failed:
            return np.inf
        if rows.shape != expected.shape:
            return np.inf
        gaps = np.nan_to_num(np.abs(rows - expected), nan=np.inf)
        return np.maximum.accumulate(gaps.max(axis=1, keepdims=True))


def _within(observed: np.ndarray, expected: np.ndarray, bound: np.ndarray) -> bool:
    return bool((np.abs(observed - expected) <= bound).all())


def _updates(scenario: Scenario, rows: np.ndarray) -> np.ndarray:
    return np.diff(rows, axis=0, prepend=scenario.theta0[None])


def _gap(scenario: Scenario, observed: np.ndarray, expected: np.ndarray, bound: np.ndarray) -> Gap:
    """Where the runs part. Its share is of the largest update, or for a schedule of the largest rate."""
    gap = Fit(observed, expected, np.minimum(bound, np.finfo("float32").max)).gap()
    with np.errstate(all="ignore"):
        if scenario.gradients.size:
            observed, expected = _updates(scenario, observed), _updates(scenario, expected)
        share = np.abs(observed - expected).max() / np.abs(expected).max()
    return msgspec.structs.replace(gap, share=number(share))
