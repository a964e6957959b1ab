"""Draws line plots as inline SVG that takes its colours and font from the page.

The plotting libraries all set a lowest NumPy, so installing one could move the user's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from . import pages

_LEFT, _RIGHT, _BELOW, _ABOVE = 52, 10, 32, 20
_STRIP, _STRIP_GAP = 26, 8
_LARGEST = 1e300
"""Values beyond this are left out, because their differences would overflow."""
_MARKERS = {
    "joined": "m-1.8 0a1.8 1.8 0 1 0 3.6 0a1.8 1.8 0 1 0-3.6 0",
    "circles": "m-2.8 0a2.8 2.8 0 1 0 5.6 0a2.8 2.8 0 1 0-5.6 0",
    "squares": "m-2.5-2.5h5v5h-5z",
    "crosses": "m-2.5-2.5l5 5m0-5l-5 5",
}
"""The path of each style's marker, from its centre."""
_LINES = ("solid", "dashed", "dotted", "thin", "joined")


@dataclass(frozen=True)
class Curve:
    """One series. A value that is None or not finite leaves a hole."""

    name: str
    x: Any
    y: Any
    colour: str = "ink"
    """A variable of `style.css`: `ink`, `muted`, `blue`, `orange`, `green` or `red`."""
    style: str = "solid"
    """One of `_LINES` or `_MARKERS`, so that colour is never the only signal."""


@dataclass(frozen=True)
class _Axis:
    """Maps the values from `low` to `high` onto the figure, from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: np.ndarray, start: float, end: float) -> "_Axis":
        usable = values[np.abs(values) < _LARGEST]
        low, high = (usable.min(), usable.max()) if usable.size else (0.0, 1.0)
        is_flat = high - low < 1e-280
        padding = abs(high) / 8 + 0.5 if is_flat else max((high - low) * 0.05, abs(high) * 1e-9)
        return cls(low - padding, high + padding, start, end)

    def place(self, values: Any) -> Any:
        usable = np.where(np.abs(values) < _LARGEST, values, np.nan)
        return (self.start + (usable - self.low) / (self.high - self.low) * (self.end - self.start)).round(1)

    def ticks(self, most: int, whole: bool = False) -> list[tuple[float, str]]:
        """The place and label of each round value."""
        least = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(least))
        spacing = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        if whole:
            spacing = max(spacing, 1)
        first, last = math.ceil(self.low / spacing), math.floor(self.high / spacing)
        values = [n * spacing for n in range(first, last + 1)]
        digits = next((n for n in range(4, 12) if len({f"{v:.{n}g}" for v in values}) == len(values)), 12)
        labels = [f"{v:,.0f}" if whole and abs(v) < 1e7 else f"{v:.{digits}g}" for v in values]
        tidied = [label.replace("e-0", "e-").replace("-", "−") for label in labels]
        return [(float(self.place(value)), label) for value, label in zip(values, tidied, strict=True)]


def plot(
    description: str,
    curves: Sequence[Curve],
    x_label: str = "step",
    y_label: str = "parameter",
    *,
    mark: float | None = None,
    rates: Sequence[float] = (),
    size: tuple[int, int] = (340, 200),
) -> Markup:
    """Returns a line plot over its legend, with `description` as its text alternative.

    `mark` draws a vertical line at that x, and `rates` a strip with each step's learning rate.
    """
    width, height = size
    floor = height - _BELOW
    if rates:
        height += _STRIP + _STRIP_GAP
    points = [np.array([curve.x, curve.y], float) for curve in curves]
    every = np.hstack(points)
    x = _Axis.around(every[0], _LEFT, width - _RIGHT)
    y = _Axis.around(every[1], floor, _ABOVE)
    drawn = [
        (curve, *_paths(x.place(xs), y.place(ys), curve.style))
        for curve, (xs, ys) in zip(curves, points, strict=True)
    ]
    text = pages.render(
        "plot.html",
        description=description,
        width=width,
        height=height,
        x=x,
        y=y,
        x_label=x_label,
        y_label=y_label,
        x_ticks=x.ticks(6 if width < 500 else 9, whole=x_label == "step"),
        y_ticks=y.ticks(5),
        mark=None if mark is None else x.place(mark),
        strip=_strip(rates, x, height - _BELOW) if rates else "",
        drawn=drawn,
        named=[curve for curve in curves if curve.name],
    )
    return Markup(text)


def _paths(xs: np.ndarray, ys: np.ndarray, style: str) -> tuple[str, str]:
    """The SVG paths of a curve's line and of its markers."""
    line, markers, after_hole = [], [], True
    for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
        if math.isnan(x) or math.isnan(y):
            after_hole = True
            continue
        if style in _LINES:
            line.append(f"{'M' if after_hole else 'L'}{x:g} {y:g}")
        if style in _MARKERS:
            markers.append(f"M{x:g} {y:g}{_MARKERS[style]}")
        after_hole = False
    return "".join(line), "".join(markers)


def _strip(rates: Sequence[float], x: _Axis, floor: float) -> str:
    """The outline of a bar for each step's learning rate."""
    tops = floor - _STRIP * np.array(rates) / (max(map(abs, rates)) or 1)
    edges = x.place(np.arange(len(rates) + 1))
    bars = "".join(f"V{top:.1f}H{edge:g}" for top, edge in zip(tops, edges[1:], strict=True))
    return f"M{edges[0]:g} {floor}{bars}V{floor}z"
