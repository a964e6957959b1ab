"""The report's tables and figures of the two momentum rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from .. import summary
from ..lookup import Lookup
from ..model import Exhibit, Results
from . import figures
from .figures import Curve

RULES = {"rule-1": "rule 1", "rule-2": "rule 2"}
_CLOSE = 1e-4
"""Curves that are nearer than this, relative to their size, look the same in a figure."""
_NEEDS = {"weights": {"measured", *RULES}, "schedule": {"measured", *RULES}}
_NEEDS["ravine"] = {"measured", "plain", "nesterov", *RULES}
_MARKS = {"rule-1": ("blue", "circles"), "rule-2": ("orange", "squares"), "": ("red", "crosses")}


@dataclass(frozen=True)
class Weights:
    """`rows[k][j]` is the weight of g_j in step k, its share of the largest, and whether it fits no rule."""

    title: str
    note: str
    tone: str
    rows: list[list[tuple[str, float, bool]]]


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    figure: Markup


def followers(rows: Sequence[summary.Row], lookup: Lookup) -> dict[str, list[summary.Row]]:
    """The targets that were asked about their momentum, under `rule 1`, `rule 2` or `neither`."""
    found: dict[str, list[summary.Row]] = {name: [] for name in (*RULES.values(), "neither")}
    for row in rows:
        if "momentum-rule" in lookup.targets[row.target, row.environment]:
            found[next((rule for rule in found if row.rule.startswith(rule)), "neither")].append(row)
    return found


def _curve(exhibit: Exhibit, name: str) -> np.ndarray:
    return np.array(exhibit.curves[name], float)


def _is_whole(exhibit: Exhibit) -> bool:
    """Whether it has what its figure needs. A file may come from anywhere."""
    shapes = {(len(rows), len(row)) for rows in exhibit.curves.values() for row in rows or [[]]}
    if len(shapes) != 1 or not _NEEDS[exhibit.kind] <= exhibit.curves.keys():
        return False
    steps, width = shapes.pop()
    return 0 < steps <= 2000 and 1 + (exhibit.kind == "ravine") <= width <= 8 and len(exhibit.lr) <= steps


def _setups(results: Results, kind: str) -> list[list[Exhibit]]:
    """The exhibits that were played alike and so share their expected curves, the commonest first."""
    groups = defaultdict(list)
    for exhibit in results.exhibits:
        if exhibit.kind == kind and _is_whole(exhibit):
            groups[exhibit.name, repr([exhibit.lr, *(exhibit.curves[rule] for rule in RULES)])].append(
                exhibit
            )
    return sorted(groups.values(), key=len, reverse=True)


def _near(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b) <= _CLOSE * np.abs(np.nan_to_num(b)).max()


def _fits(exhibit: Exhibit) -> list[str]:
    return [rule for rule in RULES if _near(_curve(exhibit, "measured"), _curve(exhibit, rule)).all()]


def _camps(exhibits: Sequence[Exhibit]) -> list[tuple[list[str], list[Exhibit]]]:
    """The rules that fit, with the exhibits that they fit. One that no rule fits stands alone."""
    camps = defaultdict(list)
    for exhibit in exhibits:
        fits = _fits(exhibit)
        camps[not fits, *(fits or [exhibit.target])].append(exhibit)
    return [(_fits(own[0]), own) for _, own in sorted(camps.items())]


def weights(results: Results) -> Iterator[tuple[list[float], list[Weights]]]:
    """For each form of the impulse probe: its rates, and the expected tables followed by the measured."""
    for exhibits in _setups(results, "weights")[:4]:
        expected = [_curve(exhibits[0], rule)[:8] for rule in RULES]
        notes = ["each gradient keeps the rate that it came with", "each step's rate scales the whole row"]
        tables = [
            Weights(f"{RULES[rule].capitalize()} expects", note, rule, _cells(table, expected))
            for rule, note, table in zip(RULES, notes, expected, strict=True)
        ]
        for fits, own in _camps(exhibits)[:8]:
            title, tone = "Measured: neither rule", "bad"
            if fits:
                error = max(np.abs(_curve(e, "measured") - _curve(e, fits[0])).max() for e in own)
                title = f"Measured: {' and '.join(RULES[rule] for rule in fits)}, error {error:.2g}"
                tone = fits[0] if len(fits) == 1 else "plain"
            table = _cells(_curve(own[0], "measured")[:8], expected)
            tables.append(Weights(title, summary.few(e.target for e in own), tone, table))
        yield exhibits[0].lr[:8], tables


def _cells(table: np.ndarray, expected: Sequence[np.ndarray]) -> list[list[tuple[str, float, bool]]]:
    off = ~(_near(table, expected[0]) | _near(table, expected[1]))
    shares = np.nan_to_num(np.abs(table) / (np.abs(expected).max() or 1)).clip(0, 1).round(2)

    def text(k: int, j: int) -> str:
        value = table[k, j] + 0.0
        return (
            ""
            if j > k and not value
            else f"{value:.3f}"
            if abs(value) < 100
            else f"{value:.0e}".replace("nan", "NaN")
        )

    return [[(text(k, j), shares[k, j], off[k, j]) for j in range(table.shape[1])] for k in range(len(table))]


def _commonest(results: Results, kind: str) -> list[list[Exhibit]]:
    by_name: dict[str, list[Exhibit]] = {}
    for exhibits in _setups(results, kind):
        by_name.setdefault(exhibits[0].name, exhibits)
    return list(by_name.values())[:8]


def _title(exhibit: Exhibit) -> str:
    return exhibit.name.replace("step-drop", "rate drop").replace("constant", "constant rate").capitalize()


def schedules(results: Results) -> Iterator[Panel]:
    """θ under a steady gradient, for each schedule: both rules, and what was measured."""
    for exhibits in _commonest(results, "schedule"):
        one, two = (_curve(exhibits[0], rule)[:, 0] for rule in RULES)
        steps, apart = np.arange(len(one)), ~_near(one, two)
        curves = [Curve("rule 1", steps, one, "blue"), Curve("rule 2", steps, two, "orange", "dashed")]
        for fits, own in _camps(exhibits)[:4]:
            look = ("ink", "circles") if len(fits) > 1 else _MARKS["".join(fits)]
            name = summary.few((e.target for e in own), 2)
            curves.append(Curve(name, steps[::2], _curve(own[0], "measured")[::2, 0], *look))
        caption = "The rules coincide."
        if apart.any():
            caption = f"The rules part at step {apart.argmax()}, and end {abs(one[-1] - two[-1]):.2g} apart."
        title = _title(exhibits[0])
        yield Panel(title, caption, figures.plot(f"{title}. {caption}", curves, rates=exhibits[0].lr))


def ravines(results: Results) -> Iterator[Panel]:
    """The paths down a quadratic ravine."""
    for exhibits in _commonest(results, "ravine"):
        first = exhibits[0]
        looks = {
            "plain": ("plain SGD", "muted", "thin"),
            "rule-1": ("rule 1", "blue", "solid"),
            "rule-2": ("rule 2", "orange", "dashed"),
            "nesterov": ("textbook Nesterov", "green", "dotted"),
        }
        curves = [Curve(name, *_curve(first, key).T[:2], *look) for key, (name, *look) in looks.items()]
        textbook = _curve(first, "nesterov")
        same = [e for e in exhibits if _near(_curve(e, "measured"), textbook).all()]
        others = [e for e in exhibits if e not in same]
        for own, colour, style in [(same, "green", "circles"), (others, "ink", "crosses")]:
            alike = [e.target for e in own if _near(_curve(e, "measured"), _curve(own[0], "measured")).all()]
            if alike:
                name = f"measured Nesterov: {summary.few(alike, 2)}"
                x, y = _curve(own[0], "measured").T[:2]
                curves.append(Curve(name, x, y, colour, style))
        coincide = _near(_curve(first, "rule-1"), _curve(first, "rule-2")).all()
        caption = "The two rules take the same path." if coincide else "The two rules take different paths."
        caption += " Crosses mark a Nesterov that is not the textbook's." * bool(others)
        description = f"Paths down the ravine. {_title(first)}. {caption}"
        labels = "θ₁, along the ravine", "θ₂, across it"
        yield Panel(_title(first), caption, figures.plot(description, curves, *labels, size=(420, 250)))
