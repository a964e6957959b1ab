"""Arrays that carry a running bound on their rounding error (Higham, Accuracy and Stability, section 3.3).

The bound says how far a correct implementation in the tested dtype can be from the value. It is infinite
where nothing can be decided: on overflow, or where a divisor or the argument of a sign may be zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .scan import scan


@dataclass(frozen=True)
class Precision:
    """A floating-point type."""

    u: float
    """The unit roundoff."""
    smallest: float
    """The smallest normal number. Kernels may flush anything below it to zero."""
    largest: float
    floor: float
    """Differences below this mean nothing, because the square of such a number underflows."""


PRECISIONS = {
    "float64": Precision(2.0**-53, 2.0**-1022, 1.79e308, 2.0**-511),
    "float32": Precision(2.0**-24, 2.0**-126, 3.4e38, 2.0**-63),
    "bfloat16": Precision(2.0**-8, 2.0**-126, 3.38e38, 2.0**-63),
    "float16": Precision(2.0**-11, 2.0**-14, 65504.0, 0.0),
}
ROUNDINGS = 4
"""Each operation is charged this many unit roundoffs, which leaves room for other orders of evaluation."""


class Bounded(NDArrayOperatorsMixin):
    """A value with its error bound. NumPy's operators and the functions in `_CARRIED` work on it."""

    def __init__(self, value: Any, error: Any, precision: Precision) -> None:
        self.value, self.error, self.precision = np.asarray(value, float), error, precision

    def lift(self, other: Any) -> "Bounded":
        """`other` in this precision; a plain number counts as exact."""
        return other if isinstance(other, Bounded) else Bounded(other, 0.0, self.precision)

    def __getitem__(self, index: Any) -> "Bounded":
        error = np.broadcast_to(self.error, self.value.shape)
        return Bounded(self.value[index], error[index], self.precision)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> "Bounded":
        operands = [self.lift(operand) for operand in inputs]
        value = ufunc(*(operand.value for operand in operands))
        error = _CARRIED[ufunc](value, *operands)
        if ufunc not in _EXACT:
            size = np.abs(value)
            error = error + (ROUNDINGS * self.precision.u * size + self.precision.smallest)
            if size.max() > self.precision.largest:
                error = np.where(size > self.precision.largest, np.inf, error)
        return Bounded(value, error, self.precision)


def _quotient(value: np.ndarray, a: Bounded, b: Bounded) -> np.ndarray:
    return (a.error + np.abs(value) * b.error) / np.maximum(np.abs(b.value) - b.error, 0)


def _root(value: np.ndarray, a: Bounded) -> np.ndarray:
    return np.maximum(np.sqrt(a.value + a.error) - value, value - np.sqrt(np.maximum(a.value - a.error, 0)))


def _power(value: np.ndarray, base: Bounded, exponent: Bounded) -> np.ndarray:
    # Kernels take exp(exponent · log base), or multiply once a step; either way the error grows with it.
    size, rounding = np.abs(exponent.value), ROUNDINGS * base.precision.u
    relative = size * base.error / base.value
    relative = relative + np.abs(np.log(base.value)) * (exponent.error + rounding * size)
    return np.where(base.value > base.error, value * np.expm1(relative), (2 * base.error) ** size)


_CARRIED: dict[np.ufunc, Callable[..., Any]] = {
    np.add: lambda _, a, b: a.error + b.error,
    np.subtract: lambda _, a, b: a.error + b.error,
    np.multiply: lambda _, a, b: np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error,
    np.divide: _quotient,
    np.sqrt: _root,
    np.power: _power,
    np.cos: lambda _, a: a.error,
    np.negative: lambda _, a: a.error,
    np.absolute: lambda _, a: a.error,
    np.sign: lambda _, a: np.where(np.abs(a.value) > a.error, 0, np.inf),
}
"""For each operation, the error that its operands carry into its result."""
_EXACT = {np.negative, np.absolute, np.sign}


def value_of(x: Any) -> Any:
    """The plain value of a number, an array or a `Bounded`."""
    return x.value if isinstance(x, Bounded) else x


def _together(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a function that only moves entries about to the values, and to the errors if there are any."""
    value = function(*map(value_of, operands))
    like = next((x for x in operands if isinstance(x, Bounded)), None)
    if like is None:
        return value
    error = function(*(like.lift(x).error for x in operands))
    return Bounded(value, error, like.precision)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, for bounded arrays too."""
    if np.ndim(condition) == 0:
        return a if condition else b
    return _together(lambda a, b: np.where(condition, a, b), a, b)


def shifted(x: Any, first: Any) -> Any:
    """The rows of `x` one step later, after the row `first`."""
    return _together(lambda x, first: np.vstack([np.broadcast_to(first, x.shape[1:]), x[:-1]]), x, first)


def recur(a: Any, b: Any, start: Any, combine: np.ufunc = np.add, *, lerp: bool = False) -> Any:
    """`scan`, for bounded arrays too. `lerp` allows for kernels that average as m + (1 − a)(g − m)."""
    shape = np.broadcast_shapes(np.shape(value_of(a)), np.shape(value_of(b)))

    def rows(x: Any) -> np.ndarray:
        return x if np.shape(x) == shape else np.broadcast_to(x, shape)

    x = scan(rows(value_of(a)), np.ascontiguousarray(rows(value_of(b))), value_of(start), combine)
    if not isinstance(b, Bounded):
        return x
    a, start, u = b.lift(a), b.lift(start), b.precision.u
    factor = np.abs(a.value)
    slack = a.error + ROUNDINGS * u * factor + (2 * u * np.abs(1 - a.value) if lerp else 0)
    fresh = slack * np.abs(shifted(x, start.value)) + b.error + ROUNDINGS * u * np.abs(x)
    error = scan(rows(factor + a.error), fresh + b.precision.smallest, start.error)
    return Bounded(x, error, b.precision)
