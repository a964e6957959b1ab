"""Learning-rate schedules in closed form. `t` counts steps from 0; `h` holds the arguments by role."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bounded import Bounded, where

Answers = Mapping[str, str]
Arguments = Mapping[str, Any]


def _exact(h: Arguments, value: Any) -> Bounded:
    return h["peak"].lift(value)


def _progress(t: np.ndarray, length: Any, h: Arguments, answers: Answers) -> Bounded:
    """t/T, as the traits `past-end` and `staircase` shape it."""
    if answers.get("past-end") == "holds":
        t = np.minimum(t, length)
    return _exact(h, t // length) if answers.get("staircase") == "stairs" else _exact(h, t) / length


def _anneal(start: Any, end: Any, progress: Bounded) -> Any:
    """Half a cosine from `start` to `end` (Loshchilov and Hutter 2017, equation 5)."""
    return end + (start - end) * (1 + np.cos(np.pi * progress)) / 2


def exponential(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ γ^(t/T). In stairs it is step decay."""
    return h["peak"] * h["gamma"] ** _progress(t, h.get("length", 1), h, answers)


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
    return end + (h["peak"] - end) * (1 - _progress(t, h["length"], h, answers)) ** h.get("power", 1.0)


def cosine(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """η₀ (1 + cos(πt/T))/2."""
    return _anneal(h["peak"], 0.0, _progress(t, h["length"], h, answers))


def restarts(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """Loshchilov and Hutter 2017: a cosine that starts again after each period."""
    periods = h["period"] * float(answers["period-multiplier"]) ** np.arange(len(t))
    starts = np.cumsum(periods) - periods
    index = np.searchsorted(starts, t, "right") - 1
    # Frameworks find the period from t/T, so the rounding of that quotient counts.
    return _anneal(h["peak"], 0.0, _exact(h, t) / periods[index] - starts[index] / periods[index])


def warm_up(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """A line from `start` to the peak over W steps (Goyal et al. 2017), then the peak."""
    return h["start"] + (h["peak"] - h["start"]) * _progress(t, h["warm_up"], h, {"past-end": "holds"})


def warm_up_cosine(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """A warm-up, then a cosine."""
    length = h["length"] - (h["warm_up"] if answers["warm-up-count"] == "included" else 0)
    falling = _anneal(h["peak"], 0.0, _progress(t - h["warm_up"], length, h, answers))
    return where(t < h["warm_up"], warm_up(t, h, answers), falling)


def one_cycle(t: np.ndarray, h: Arguments, answers: Answers) -> Any:
    """Smith and Topin 2019, with cosines: from peak/div to the peak, then to peak/(div · final_div)."""
    early = answers["cycle-timing"] == "a-step-early"
    top, last = h["share"].value * h["length"] - early, h["length"] - early
    start = h["peak"] / h["div"]
    rising = _anneal(start, h["peak"], _exact(h, t) / top)
    falling = _anneal(h["peak"], start / h["final_div"], _progress(t - top, last - top, h, answers))
    return where(t < top, rising, falling)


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
    "one-cycle": Shape(one_cycle, ("cycle-timing", "past-end")),
}
