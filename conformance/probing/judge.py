"""Holds a trajectory against every candidate rule, and says what that shows about each trait."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optconform.adapters.scenario import Scenario
from optconform.reference.bounded import Bounded
from optconform.reports.findings import Gap, Number, Question, Status
from optconform.running.notes import Notes

SEPARATION = 100
"""How many bounds away every rival must be for an answer to be identified."""
UNDECIDABLE = 0.1
"""The largest share of a fit's entries that may be undecidable."""
_CURVE = 24

Answers = Mapping[str, str]


def number(value: Any) -> Number:
    return float(value) if np.isfinite(value) else None


class Fit:
    """How well some expected values, each with its bound, account for the observed ones."""

    def __init__(
        self,
        observed: np.ndarray,
        expected: np.ndarray,
        bound: Any,
        columns: Any = None,
        broken: Any = None,
        before: Any = 0.0,
    ) -> None:
        """`broken` marks the entries that cannot fit; by default, those that are not finite.

        `before` is where each step started from, so that a difference can be sized against the step.
        """
        self.before = before
        self.observed, self.expected, self.columns = observed, expected, columns
        self.bound = np.broadcast_to(bound, observed.shape)
        with np.errstate(all="ignore"):
            decidable = np.isfinite(expected + self.bound)
            self.errors = np.where(decidable & (observed != expected), np.abs(observed - expected), 0)
            self.ratios = np.where(self.errors == 0, 0, self.errors / self.bound)
        self.ratios[~np.isfinite(observed) if broken is None else broken] = np.inf
        self.ratios[np.isnan(self.ratios)] = 0
        self.margin = float(self.ratios.max())
        self.fits = self.margin <= 1 and decidable.mean() >= 1 - UNDECIDABLE

    @property
    def step(self) -> int:
        """The first step that diverges or, if none does, the one that comes nearest."""
        return int((self.ratios > 1 if self.margin > 1 else self.ratios).max(axis=1).argmax())

    @property
    def shares(self) -> np.ndarray:
        """For each step, the difference beyond rounding as a share of the expected update.

        It is infinite where only one side is finite, and 1 where only the observed side moves.
        """
        with np.errstate(all="ignore"):
            apart = np.linalg.norm(np.where(self.ratios > 1, self.errors, 0), axis=1)
            update = np.linalg.norm(np.nan_to_num(self.expected - self.before, posinf=0, neginf=0), axis=1)
            shares = np.where(update > 0, apart / update, np.sign(apart))
        one_sided = (np.isfinite(self.observed) != np.isfinite(self.expected)) & (self.ratios > 1)
        return np.where(one_sided.any(axis=1), np.inf, shares)

    def _worst_entry(self) -> tuple[int, int]:
        """The column that differs most, at the first step where it does; or else the nearest miss."""
        beyond = self.ratios > 1
        if not beyond.any():
            return self.step, int(self.ratios[self.step].argmax())
        apart = np.where(np.isinf(self.ratios), np.inf, self.errors)
        column = int(np.where(beyond, apart, 0).max(axis=0).argmax())
        return int(beyond[:, column].argmax()), column

    def gap(self, curves: bool = True) -> Gap:
        """The evidence, as a finding keeps it."""
        at = self._worst_entry()
        step = at[0]
        start = max(0, min(step - _CURVE // 2, len(self.observed) - _CURVE))
        window = slice(start, start + _CURVE if curves else start), at[1]
        return Gap(
            step=step + 1,
            coordinate=int(at[1] if self.columns is None else self.columns[at[1]]),
            observed=number(self.observed[at]),
            expected=number(self.expected[at]),
            bound=number(self.bound[at]),
            error=number(self.errors.max()),
            margin=number(self.margin),
            share=number(self.shares.max()) if self.margin > 1 else None,
            start=start + 1,
            observed_curve=list(map(number, self.observed[window])),
            expected_curve=list(map(number, self.expected[window])),
        )


@dataclass(frozen=True)
class Verdict:
    """The parts of a finding that the judge decides."""

    status: Status
    answers: tuple[str, ...]
    """Those that fit."""
    gap: Gap
    rivals: dict[str, Gap] = field(default_factory=dict)
    detail: str = ""

    def add_to(self, notes: Notes, scenario: Scenario, question: Question) -> None:
        """Notes it as a finding."""
        outcome: dict[str, Any] = {"candidates": self.answers}
        if self.status == "identified":
            outcome = {"answer": self.answers[0]}
        notes.add(
            scenario, question, self.status, gap=self.gap, rivals=self.rivals, detail=self.detail, **outcome
        )


class Trial:
    """One trajectory against every combination of the answers that are still open."""

    def __init__(
        self,
        observed: np.ndarray,
        choices: Mapping[str, Sequence[str]],
        expect: Callable[[Answers], Bounded],
        columns: Any = None,
        still: np.ndarray | None = None,
    ) -> None:
        """`still` is what would have been observed had the target done nothing."""
        self.choices, self.candidates = choices, []
        for combination in itertools.product(*choices.values()):
            answers = dict(zip(choices, combination, strict=True))
            expected = expect(answers)
            bound = expected.error + expected.precision.floor
            fit = Fit(observed, expected.value, bound, columns, before=0.0 if still is None else still)
            self.candidates.append((answers, fit))
        self.fitting = [(answers, fit) for answers, fit in self.candidates if fit.fits]
        self.best = self._best(self.candidates)
        self.vacuous = (
            still is not None and self.best.fits and Fit(observed, still, self.best.bound).margin <= 1
        )

    @staticmethod
    def _best(candidates: Sequence[tuple[Answers, Fit]]) -> Fit:
        """One that fits or, failing that, the one that holds out longest."""
        fits = [fit for _, fit in candidates]
        fitting = [fit for fit in fits if fit.fits]
        return fitting[0] if fitting else min(fits, key=lambda fit: (-fit.step, fit.margin))

    def open_answers(self, trait: str) -> list[str]:
        """The answers to a trait that fit."""
        return list(dict.fromkeys(answers[trait] for answers, _ in self.fitting))

    def overall(self, *answers: str) -> Verdict:
        """The verdict that these answers hold if any candidate fits at all."""
        if not self.fitting:
            gap = self.best.gap()
            what = "is NaN or infinite" if gap.observed is None else "fits no known rule"
            detail = f"At step {gap.step}, element {gap.coordinate} {what}."
            return Verdict("unknown", (), gap, detail=detail)
        if self.vacuous:
            return Verdict("indistinguishable", (*answers, "does-nothing"), self.best.gap())
        status: Status = "identified" if len(answers) == 1 else "indistinguishable"
        return Verdict(status, answers, self.best.gap(curves=False))

    def verdict(self, trait: str) -> Verdict:
        """What the trial shows about one trait."""
        near, rivals = [], {}
        for answer in self.choices[trait]:
            own = [(answers, fit) for answers, fit in self.candidates if answers[trait] == answer]
            nearest = min((fit for _, fit in own), key=lambda fit: fit.margin)
            if self.fitting and nearest.margin < SEPARATION:
                near.append(answer)
            else:
                rivals[answer] = (nearest if self.fitting else self._best(own)).gap()
        return replace(self.overall(*near), rivals=rivals)
