"""A hyperparameter of one group over the run: a number, or a number times a curve."""

from dataclasses import dataclass, replace

import numpy as np

from .curves import FLOAT32_ERROR, FittedCurve, allowance
from .fitting import fit, shortened


@dataclass(frozen=True)
class Value:
    """A number, times a curve if it changes."""

    factor: float
    curve: FittedCurve | None = None
    top: float = 1.0
    """The curve's largest value."""

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return self.factor * (self.curve(steps) if self.curve else np.ones(len(steps)))

    def __bool__(self) -> bool:
        return bool(self.factor)

    def __str__(self) -> str:
        return f"up to {self.peak:g}: {self.curve.describe()}" if self.curve else f"{self.factor:g}"

    @property
    def peak(self) -> float:
        return float(f"{self.factor * self.top:.12g}") if self.curve else self.factor

    def scaled(self, share: float) -> "Value":
        """This value times `share`, in as few digits as float32 can tell apart."""
        share = next(
            short for short in shortened(share) if abs(short - share) <= FLOAT32_ERROR / 2 * abs(share)
        )
        return replace(self, factor=as_typed(self.factor * share)) if share else Value(0.0)


def as_typed(number: float) -> float:
    """The number that was typed, where it has been through float32 or a product."""
    slack = FLOAT32_ERROR / 4 if np.float32(number) == number else 1e-14
    return next(short for short in shortened(number) if abs(short - number) <= slack * abs(number))


def fit_value(steps: np.ndarray, numbers: np.ndarray, length: int, epoch: int) -> Value:
    """The value that has these numbers at these steps, in a run of `length` steps."""
    if (numbers == numbers[0]).all():
        return Value(as_typed(float(numbers[0])))
    curve = fit(steps, numbers, length, epoch)
    top = curve(steps[[np.abs(numbers).argmax()]])[0]
    return Value(1.0, curve, float(f"{top:.12g}"))


class Fitter:
    """Turns series of numbers into values. Series that are in proportion share a curve."""

    def __init__(self, length: int, epoch: int) -> None:
        self.length, self.epoch = length, epoch
        self.fitted: list[tuple[np.ndarray, Value]] = []

    def __call__(self, series: np.ndarray) -> Value:
        """`series` has an item for each step, or one for all."""
        steps = np.arange(len(series))
        if (series == series[0]).all():
            return Value(as_typed(float(series[0])))
        for known, value in self.fitted:
            top = np.abs(known).argmax()
            share = series[top] / known[top]
            if (np.abs(series - share * known) <= allowance(steps, series) / 2).all():
                return value.scaled(share)
        self.fitted.append((series, fit_value(steps, series, self.length, self.epoch)))
        return self.fitted[-1][1]
