"""Draws figures with Matplotlib, as inline SVG that takes its colours and font from the page."""

import io
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

COLOURS = {
    "ink": "#1b1f27",
    "muted": "#565e6c",
    "line": "#d9dde4",
    "blue": "#0b62c4",
    "orange": "#b04e00",
    "green": "#146c43",
    "red": "#b3261e",
}
"""Draw with these: `svg` turns each into the page's variable of the same name, so that dark mode works."""
STYLES: dict[str, dict[str, Any]] = {
    "solid": {},
    "dashed": {"linestyle": (0, (3, 2.5))},
    "dotted": {"linestyle": (0, (1, 1.6))},
    "thin": {"linewidth": 0.8},
    "joined": {"marker": "o", "markersize": 3.5},
    "circles": {"linestyle": "none", "marker": "o", "markersize": 5.5, "fillstyle": "none"},
    "squares": {"linestyle": "none", "marker": "s", "markersize": 5, "fillstyle": "none"},
    "crosses": {"linestyle": "none", "marker": "x", "markersize": 5},
}
"""Each has a swatch of the same name in `style.css`, so that colour is never the only signal."""
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False, "text.parse_math": False}
_LEFT, _RIGHT, _BELOW, _ABOVE, _STRIP = 48, 10, 32, 20, 26


@dataclass(frozen=True)
class Curve:
    """One series. A value that is None or not finite leaves a hole."""

    name: str
    x: Any
    y: Any
    colour: str = "ink"
    style: str = "solid"


def svg(figure: Figure, description: str) -> Markup:
    """Any figure as an `<svg>` element, with `description` as its text alternative."""
    figure.set_dpi(72)
    figure.patch.set_visible(False)
    width, height = figure.bbox.size
    with mpl.rc_context(_SETTINGS), io.StringIO() as file:
        renderer = RendererSVG(
            width, height, file, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
        figure.draw(renderer)
        renderer.finalize()
        body = file.getvalue().partition("</defs>")[2]
    prefix = f"f{zlib.crc32((description + body).encode(errors='replace')):x}"

    def tidy(match: re.Match[str]) -> str:
        tag = re.sub(r'^<g id="[^"]*"', "<g", match[0])
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", tag)
        tag = (
            re.sub(r"(?<=\d\.\d\d)\d{3,4}\b|font-family: [^;\"]*;?", "", tag) if "scale(" not in tag else tag
        )
        for name, colour in COLOURS.items():
            tag = tag.replace(colour, f"var(--{name})")
        return " ".join(tag.split())

    body = re.sub(r"<[^>]+>", tidy, re.sub(r">\s+<", "><", body.strip()))
    start = Markup('<svg class="plot" role="img" aria-label="{}" viewBox="0 0 {:g} {:g}">')
    return start.format(description[:400], width, height) + Markup(body)


def plot(
    description: str,
    curves: Sequence[Curve],
    x_label: str = "step",
    y_label: str = "θ",
    *,
    mark: float | None = None,
    rates: Sequence[float] = (),
    size: tuple[int, int] = (340, 200),
) -> Markup:
    """A line plot over its legend. `mark` draws a vertical line, and `rates` a strip of each step's rate."""
    # An Axes takes several times as long to draw as these few lines and labels, and a report has dozens.
    width, height = size[0], size[1] + (_STRIP + 8) * bool(rates)
    figure = Figure((width / 72, height / 72), 72)
    points = [np.array([curve.x, curve.y], float) for curve in curves]
    every = np.hstack(points)
    right, floor = width - _RIGHT, height - size[1] + _BELOW
    x, x_ticks = _scale(every[0], _LEFT, right, 5 if size[0] < 500 else 8, whole=x_label == "step")
    y, y_ticks = _scale(every[1], floor, height - _ABOVE, 4)

    def line(xs: Any, ys: Any, colour: str, **style: Any) -> None:
        style = {"linewidth": 1.7, "markeredgewidth": 1.1, "snap": False, **style}
        figure.add_artist(
            Line2D(xs, ys, color=COLOURS[colour], transform=mpl.transforms.IdentityTransform(), **style)
        )

    def text(left: float, bottom: float, words: str, align: str) -> None:
        style: Any = {
            "size": 11,
            "color": COLOURS["muted"],
            "ha": align,
            "parse_math": False,
            "usetex": False,
        }
        figure.text(left / width, bottom / height, words, **style)

    levels = y(np.array(list(y_ticks)))
    line(np.tile([_LEFT, right, np.nan], len(levels)), np.repeat(levels, 3), "line", linewidth=0.8)
    for level, label in zip(levels, y_ticks.values(), strict=True):
        text(_LEFT - 5, level - 4, label, "right")
    for value, label in x_ticks.items():
        text(x(value), 17, label, "center")
    text((_LEFT + right) / 2, 3, x_label, "center")
    text(2, height - 11, y_label, "left")
    if rates:
        tops = _BELOW + _STRIP * np.array(rates) / (max(map(abs, rates)) or 1)
        edges = x(np.repeat(np.arange(len(rates) + 1), 2))
        line([*edges, edges[0]], [_BELOW, *np.repeat(tops, 2), _BELOW, _BELOW], "muted", linewidth=1)
        text(_LEFT - 5, _BELOW + 8, "rate η", "right")
    if mark is not None:
        line([x(mark)] * 2, [floor, height - _ABOVE], "muted", linewidth=1, linestyle=(0, (1, 2)))
    for curve, (xs, ys) in zip(curves, points, strict=True):
        line(x(xs), y(ys), curve.colour, **STYLES[curve.style])
    return svg(figure, description) + legend([curve for curve in curves if curve.name])


def legend(curves: Sequence[Curve]) -> Markup:
    """The curves' names, as text of the page, so that a long one wraps."""
    item = Markup('<li><i class="swatch {0.style}" style="color:var(--{0.colour})"></i>{1}</li>')
    items = Markup().join(item.format(curve, curve.name[:200]) for curve in curves)
    return Markup('<ul class="legend">{}</ul>').format(items) if curves else Markup()


def _scale(
    values: np.ndarray, start: float, end: float, most: int, whole: bool = False
) -> tuple[Callable[[Any], Any], dict[float, str]]:
    """A map from the range of `values` to points on the figure, and the label of each tick."""
    usable = values[np.abs(values) < 1e300]
    low, high = (usable.min(), usable.max()) if usable.size else (0.0, 1.0)
    pad = max((high - low) * 0.05, abs(high) * 1e-9) if high - low > 1e-280 else abs(high) / 8 + 0.5
    low, high = low - pad, high + pad
    locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 if whole else 2)
    ticks = [tick + 0.0 for tick in locator.tick_values(low, high) if low <= tick <= high]
    digits = next((n for n in range(4, 12) if len({f"{t:.{n}g}" for t in ticks}) == len(ticks)), 12)

    def place(value: Any) -> Any:
        return start + (np.where(np.abs(value) < 1e300, value, np.nan) - low) / (high - low) * (end - start)

    return place, {tick: f"{tick:.{digits}g}".replace("e-0", "e-").replace("-", "−") for tick in ticks}
