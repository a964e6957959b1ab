"""Reads a recipe from its live objects: every hyperparameter of every tensor at every step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optconform.adapters.scenario import Scenario, model_shapes
from optconform.errors import BadInput
from optconform.running.subject import Subject

from ..request import Request
from ..write.masks import TENSORS
from .curves import SINGLE, Curve, allowance
from .fitting import fit, shortened
from .logs import Log

SHAPES = model_shapes(2)
SIZES = [int(np.prod(shape)) for shape in SHAPES]


@dataclass(frozen=True)
class Value:
    """One tensor's hyperparameter: a number, times a curve if it changes."""

    factor: float
    curve: Curve | None = None
    top: float = 1.0
    """The curve's largest value."""

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return self.factor * (self.curve(steps) if self.curve else np.ones(len(steps)))

    def __bool__(self) -> bool:
        return bool(self.factor)

    @property
    def peak(self) -> float:
        return float(f"{self.factor * self.top:.12g}") if self.curve else self.factor


@dataclass(frozen=True)
class Recipe:
    """By the recipe's own option names, with the rate as `lr`."""

    subject: Subject
    request: Request
    blocks: dict[str, np.ndarray]
    """As read: a column a tensor, and a row a step or one for all."""
    values: dict[str, tuple[Value, ...]]
    """The same as formulas, one a tensor."""
    log: Log | None

    def driving(self, counts: np.ndarray) -> dict[str, Any]:
        """The fields of a scenario that make the original follow its schedule at these steps."""
        fields: dict[str, Any] = {"period": self.request.epoch if self.subject.info.stepped else 1}
        if self.log:
            rates = self.at("lr", counts)
            shares = [value.peak / max(v.peak for v in self.values["lr"]) for value in self.values["lr"]]
            fields |= {"lr": rates.max(axis=1), "shares": shares}
        return fields

    def at(self, option: str, counts: np.ndarray) -> np.ndarray:
        """An option as read at these steps: a row a step, a column a tensor."""
        block = self.blocks[option]
        return np.broadcast_to(block, (self.request.steps, len(TENSORS)))[counts]


def read(subject: Subject, request: Request, log: Log | None) -> Recipe:
    """Steps the recipe's schedule through the whole run, with the log's rates in place of its own."""
    info, steps = subject.info, request.steps
    if info.kind != "recipe":
        raise BadInput(
            f"{subject.name} is a class, which has no values to port. Name a function that builds it."
        )
    if info.adaptive and not log:
        raise BadInput(f"The schedule of {subject.name} follows a metric. Give a run's rates with --lr-file.")
    period = request.epoch if info.stepped else 1
    blank = Scenario(np.zeros(sum(SIZES)), np.empty((steps, 0)), SHAPES, period=period, dtype="float64")
    blocks = dict(subject.play(blank).settings)
    for block in blocks.values():
        if len(block) not in (1, steps):
            hint = "" if period > 1 else " If it steps once an epoch, give --steps-per-epoch."
            raise BadInput(
                f"The scheduler of {subject.name} ends after {len(block):,} of {steps:,} steps.{hint}"
            )
    # An option that is infinite or not a number, such as a limit that is off, is no part of a rule.
    blocks = {name: block for name, block in blocks.items() if np.isfinite(block).all()}
    values = {name: _values(block, request) for name, block in blocks.items() if name != "lr" or not log}
    if log and "lr" in blocks:
        peaks = np.broadcast_to(np.abs(blocks["lr"]).max(axis=0), len(TENSORS))
        shares = peaks / peaks.max() if peaks.any() else np.ones(len(TENSORS))
        logged = _value(log.steps, log.rates, request)
        blocks["lr"] = np.outer(logged(np.arange(steps)) if log.gap else log.rates, shares)
        values["lr"] = tuple(_scaled(logged, share) for share in shares)
    return Recipe(subject, request, blocks, values, log)


def _plain(number: float) -> float:
    """The number that was typed, where it has been through float32 or a product."""
    slack = SINGLE / 4 if np.float32(number) == number else 1e-14
    return next(short for short in shortened(number) if abs(short - number) <= slack * abs(number))


def _value(steps: np.ndarray, column: np.ndarray, request: Request) -> Value:
    if (column == column[0]).all():
        return Value(_plain(float(column[0])))
    curve = fit(steps, column, request.steps, request.epoch)
    top = curve(steps[[np.abs(column).argmax()]])[0]
    return Value(1.0, curve, float(f"{top:.12g}"))


def _scaled(value: Value, share: float) -> Value:
    share = next(short for short in shortened(share) if abs(short - share) <= SINGLE / 2 * abs(share))
    return replace(value, factor=_plain(value.factor * share)) if share else Value(0.0)


def _values(block: np.ndarray, request: Request) -> tuple[Value, ...]:
    """A value for each tensor. Those whose schedules are in proportion share a curve."""
    columns = np.broadcast_to(block, (len(block), len(TENSORS))).T
    steps, found = np.arange(len(block)), dict[int, Value]()
    for index in np.argsort(-np.abs(columns).max(axis=1), kind="stable"):
        column = columns[index]
        for other in [other for other, value in found.items() if value.curve and value.factor == 1]:
            top = np.abs(columns[other]).argmax()
            share = column[top] / columns[other, top]
            if (np.abs(column - share * columns[other]) <= allowance(steps, column) / 2).all():
                found[index] = _scaled(found[other], share)
                break
        else:
            found[index] = _value(steps, column, request)
    return tuple(found[index] for index in range(len(TENSORS)))
