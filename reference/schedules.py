"""Learning-rate schedules in closed form. `t` counts steps from 0; `h` holds the arguments by role."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bounded import Bounded, where

Answers = Mapping[str, str]
Arguments = Mapping[str, Any]


def line(start: Any, end: Any, progress: Any) -> Any:
    """A straight line from `start` to `end`, as `progress` goes from 0 to 1."""
    return start + (end - start) * progress


def geometric(start: Any, factor: Any, progress: Any) -> Any:
    """`start`, multiplied by `factor` for each whole unit of `progress`."""
    return start * factor**progress


def half_cosine(start: Any, end: Any, progress: Any) -> Any:
    """Half a cosine from `start` to `end` (Loshchilov and Hutter 2017, equation 5)."""
    return end + (start - end) * (1 + np.cos(np.pi * progress)) / 2


def power_law(scale: Any, floor: Any, x: Any, power: Any) -> Any:
    """floor + scale · x^power. Where x falls from 1 to 0, it is polynomial decay."""
    return floor + scale * x**power


def _exact(h: Arguments, value: Any) -> Bounded:
    return h["peak"].lift(value)


def _progress(t: np.ndarray, length: Any, h: Arguments, answers: Answers) -> Bounded:
    """t/T, as the traits `past-end` and `staircase` shape it."""
    if answers.get("past-end") == "holds":
        t = np.minimum(t, length)
    return _exact(h, t // length) if answers.get("staircase") == "stairs" else _exact(h, t) / length


def exponential(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ γ^(t/T). In stairs it is step decay."""
    return geometric(h["peak"], h["gamma"], _progress(t, h.get("length", 1), h, answers))


def inverse_time(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ / (1 + γ t/T)."""
    return h["peak"] / (1 + h["gamma"] * _progress(t, h["length"], h, answers))


def piecewise(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ γⁿ after n boundaries."""
    passed = np.searchsorted(h["boundaries"], t, "right" if answers["boundary"] == "at-boundary" else "left")
    return h["peak"] * h["gamma"] ** passed


def polynomial(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """end + (η₀ − end)(1 − t/T)^power. With power 1 it is linear decay, or a warm-up."""
    end = h.get("end", 0.0)
    return power_law(h["peak"] - end, end, 1 - _progress(t, h["length"], h, answers), h.get("power", 1.0))


def cosine(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ (1 + cos(πt/T))/2."""
    return half_cosine(h["peak"], 0.0, _progress(t, h["length"], h, answers))


def restarts(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """Loshchilov and Hutter 2017: a cosine that starts again after each period."""
    periods = h["period"] * float(answers["period-multiplier"]) ** np.arange(len(t))
    starts = np.cumsum(periods) - periods
    index = np.searchsorted(starts, t, "right") - 1
    # Frameworks find the period from t/T, so the rounding of that quotient counts.
    return half_cosine(h["peak"], 0.0, _exact(h, t) / periods[index] - starts[index] / periods[index])


def warm_up(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """A line from `start` to the peak over W steps (Goyal et al. 2017), then the peak."""
    return line(h["start"], h["peak"], _progress(t, h["warm_up"], h, {"past-end": "holds"}))


def _decay_length(h: Arguments, answers: Answers) -> Any:
    return h["length"] - h["warm_up"] if answers["warm-up-count"] == "included" else h["length"]


def warm_up_cosine(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """A warm-up, then a cosine."""
    falling = half_cosine(h["peak"], 0.0, _progress(t - h["warm_up"], _decay_length(h, answers), h, answers))
    return where(t < h["warm_up"], warm_up(t, h, answers), falling)


def warm_up_linear(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """A warm-up, then a line down to zero, as BERT was trained (Devlin et al. 2019)."""
    falling = line(h["peak"], 0.0, _progress(t - h["warm_up"], _decay_length(h, answers), h, answers))
    return where(t < h["warm_up"], warm_up(t, h, answers), falling)


def one_cycle(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """Smith and Topin 2019, with cosines: from peak/div to the peak, then to peak/(div · final_div)."""
    early = 1 if answers["cycle-timing"] == "a-step-early" else 0
    top, last = h["share"].value * h["length"] - early, h["length"] - early
    start = h["peak"] / h["div"]
    rising = half_cosine(start, h["peak"], _exact(h, t) / top)
    falling = half_cosine(h["peak"], start / h["final_div"], _progress(t - top, last - top, h, answers))
    return where(t < top, rising, falling)


@dataclass(frozen=True)
class Phase:
    """A closed form for one stretch of a schedule. `x` counts steps from its origin."""

    value: Callable[..., Any]
    free: tuple[str, ...]
    """The arguments that are fitted, in the order in which the fit rounds them."""


PHASES = {
    "constant": Phase(lambda x, first: first + 0.0 * x, ("first",)),
    "linear": Phase(lambda x, first, last, length: line(last, first, 1 - x / length), ("first", "last")),
    "exponential": Phase(
        lambda x, first, factor, length: geometric(first, factor, x / length), ("factor", "first")
    ),
    "cosine": Phase(
        lambda x, first, last, length: half_cosine(first, last, x / length),
        ("origin", "length", "first", "last"),
    ),
    "polynomial": Phase(
        lambda x, first, last, length, power: power_law(
            first - last, last, np.maximum(1 - x / length, 0), power
        ),
        ("power", "length", "last", "first"),
    ),
    "power law": Phase(
        lambda x, scale, last, power: power_law(scale, last, np.maximum(x, 0), power),
        ("power", "last", "origin", "scale"),
    ),
}
"""The phases from which a measured schedule is put together, simplest first."""


@dataclass(frozen=True)
class Shape:
    """One family of schedules."""

    rates: Callable[[np.ndarray, Arguments, Answers], Any]
    traits: tuple[str, ...]


SHAPES = {
    "exponential": Shape(exponential, ("staircase",)),
    "inverse-time": Shape(inverse_time, ("staircase",)),
    "piecewise": Shape(piecewise, ("boundary",)),
    "polynomial": Shape(polynomial, ("past-end",)),
    "cosine": Shape(cosine, ("past-end",)),
    "restarts": Shape(restarts, ("period-multiplier",)),
    "warm-up": Shape(warm_up, ()),
    "warm-up-cosine": Shape(warm_up_cosine, ("warm-up-count", "past-end")),
    "warm-up-linear": Shape(warm_up_linear, ("warm-up-count", "past-end")),
    "one-cycle": Shape(one_cycle, ("cycle-timing", "past-end")),
}
