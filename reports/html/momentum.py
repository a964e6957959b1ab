"""The report's tables and figures of the two momentum rules. Each takes its verdict from the findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from .. import summary
from ..findings import Case, Question, TargetId
from ..lookup import Lookup
from ..model import Exhibit
from ..rules import MOMENTUM_RULES, RuleRow
from . import figures
from .figures import Curve

_CURVES = {
    "weights": {"measured", *MOMENTUM_RULES},
    "schedule": {"measured", *MOMENTUM_RULES},
    "ravine": {"measured", "plain", "nesterov", *MOMENTUM_RULES},
}
_TITLES = {"step-drop": "A drop in the learning rate", "constant": "A constant learning rate"}
_EXPECTS = {
    "rule-1": "each gradient keeps the learning rate that it came with",
    "rule-2": "each step's learning rate scales the whole row",
}
_MARKS = {
    ("rule-1",): ("blue", "circles"),
    ("rule-2",): ("orange", "squares"),
    ("rule-1", "rule-2"): ("ink", "circles"),
    (): ("red", "crosses"),
}
"""The colour and style of a measured curve, by the rules that fit it."""
_MOST_STEPS = 8
"""Of a table of weights."""


@dataclass(frozen=True)
class WeightCell:
    text: str
    shade: float
    """From 0 to 1: its share of the largest expected weight."""


@dataclass(frozen=True)
class WeightTable:
    """`rows[k][j]` is the weight of gradient j in step k."""

    title: str
    note: str
    tone: str
    rows: list[list[WeightCell]]


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    figure: Markup


def followers(rows: Sequence[RuleRow], lookup: Lookup) -> dict[str, list[RuleRow]]:
    """Returns the targets that were asked about their momentum, under `rule-1`, `rule-2` or `neither`."""
    found: dict[str, list[RuleRow]] = {name: [] for name in (*MOMENTUM_RULES, "neither")}
    for row in rows:
        if Question("momentum-rule") in lookup.targets[row.target_id]:
            found[row.momentum_rule if row.momentum_rule in MOMENTUM_RULES else "neither"].append(row)
    return found


def weights(lookup: Lookup) -> Iterator[tuple[list[float], list[WeightTable]]]:
    """Yields, for each form of the impulse probe, its learning rates and its expected and measured tables."""
    for exhibits in _played_alike(lookup, "weights")[:4]:
        expected = {rule: _curve(exhibits[0], rule) for rule in MOMENTUM_RULES}
        largest = np.abs(np.nan_to_num(list(expected.values()))).max() or 1
        tables = [
            WeightTable(f"{name.capitalize()} expects", _EXPECTS[rule], rule, _cells(expected[rule], largest))
            for rule, name in MOMENTUM_RULES.items()
        ]
        for fitting, own in _group_by_rule(lookup, exhibits)[:8]:
            title = " and ".join(MOMENTUM_RULES[rule] for rule in fitting) or "neither rule"
            cells = _cells(_curve(own[0], "measured"), largest)
            tables.append(
                WeightTable(f"Measured: {title}", summary.few(e.target for e in own), _tone(fitting), cells)
            )
        yield exhibits[0].lr[:_MOST_STEPS], tables


def _tone(fitting: tuple[str, ...]) -> str:
    if not fitting:
        return "bad"
    return fitting[0] if len(fitting) == 1 else "plain"


def schedules(lookup: Lookup) -> Iterator[Panel]:
    """Yields a parameter's path under a steady gradient, for each schedule: both rules, and as measured."""
    for exhibits in _commonest(lookup, "schedule"):
        first = exhibits[0]
        one, two = (_curve(first, rule)[:, 0] for rule in MOMENTUM_RULES)
        steps = np.arange(len(one))
        curves = [Curve("rule 1", steps, one, "blue"), Curve("rule 2", steps, two, "orange", "dashed")]
        by_rule = _group_by_rule(lookup, exhibits)
        for fitting, own in by_rule[:4]:
            name = summary.few((exhibit.target for exhibit in own), 2)
            curves.append(Curve(name, steps[::2], _curve(own[0], "measured")[::2, 0], *_MARKS[fitting]))
        if any(len(fitting) == 2 for fitting, _ in by_rule):
            caption = "The rules coincide."
        else:
            caption = f"The rules end {abs(one[-1] - two[-1]):.2g} apart."
        title = _title(first)
        yield Panel(title, caption, figures.plot(f"{title}. {caption}", curves, rates=first.lr))


def ravines(lookup: Lookup) -> Iterator[Panel]:
    """Yields the paths down a quadratic ravine."""
    for exhibits in _commonest(lookup, "ravine"):
        first = exhibits[0]
        curves = [
            _path(first, "plain", "plain SGD", "muted", "thin"),
            _path(first, "rule-1", "rule 1", "blue", "solid"),
            _path(first, "rule-2", "rule 2", "orange", "dashed"),
            _path(first, "nesterov", "textbook Nesterov", "green", "dotted"),
        ]
        textbook = [e for e in exhibits if "equals-textbook" in _answers(lookup, e, "look-ahead")]
        others = [exhibit for exhibit in exhibits if exhibit not in textbook]
        marked = [(textbook, "green", "circles")] if textbook else []
        for own in summary.grouped(others, lambda e: _answers(lookup, e, "momentum-rule", case="")).values():
            marked.append((own, "ink", "crosses"))
        for own, colour, style in marked[:3]:
            name = f"measured Nesterov: {summary.few((exhibit.target for exhibit in own), 2)}"
            curves.append(_path(own[0], "measured", name, colour, style))
        caption = (
            "Crosses mark a Nesterov that is not the textbook's." if others else "Each is the textbook's."
        )
        description = f"Paths down the ravine. {_title(first)}. {caption}"
        figure = figures.plot(description, curves, "along the ravine", "across it", size=(420, 250))
        yield Panel(_title(first), caption, figure)


def _answers(lookup: Lookup, exhibit: Exhibit, kind: str, case: str | None = None) -> tuple[str, ...]:
    """The answers that the probe behind a figure left open, or that the probe with another `case` did."""
    question = Question(kind, Case(exhibit.name if case is None else case))
    findings = lookup.targets.get(TargetId(exhibit.target, exhibit.environment), {}).get(question, [])
    settled = (finding for finding in findings if finding.status == "identified")
    finding = next(settled, next(iter(findings), None))
    return finding.possible_answers if finding else ()


def _group_by_rule(
    lookup: Lookup, exhibits: Sequence[Exhibit]
) -> list[tuple[tuple[str, ...], list[Exhibit]]]:
    """The rules that fit, with the exhibits that they fit. One that no rule fits stands alone, at the end."""

    def fitting(exhibit: Exhibit) -> tuple[str, ...]:
        return tuple(rule for rule in MOMENTUM_RULES if rule in _answers(lookup, exhibit, "momentum-rule"))

    by_rule = summary.grouped(exhibits, fitting)
    unexplained = by_rule.pop((), [])
    return [*sorted(by_rule.items(), key=lambda item: item[0]), *(((), [each]) for each in unexplained)]


def _played_alike(lookup: Lookup, kind: str) -> list[list[Exhibit]]:
    """The exhibits that share their expected curves, the commonest first."""

    def setup(exhibit: Exhibit) -> str:
        return repr([exhibit.name, exhibit.lr, *(exhibit.curves[rule] for rule in MOMENTUM_RULES)])

    whole = (each for each in lookup.results.exhibits if each.kind == kind and _is_whole(each))
    return sorted(summary.grouped(whole, setup).values(), key=len, reverse=True)


def _commonest(lookup: Lookup, kind: str) -> list[list[Exhibit]]:
    """For each schedule, the exhibits of its commonest setup."""
    by_name = summary.grouped(_played_alike(lookup, kind), lambda exhibits: exhibits[0].name)
    return [setups[0] for setups in by_name.values()][:8]


def _is_whole(exhibit: Exhibit) -> bool:
    """Whether it has what its figure needs. A file may come from anywhere."""
    shapes = {(len(rows), len(row)) for rows in exhibit.curves.values() for row in rows or [[]]}
    if len(shapes) != 1 or not _CURVES[exhibit.kind] <= exhibit.curves.keys():
        return False
    steps, width = shapes.pop()
    least = 2 if exhibit.kind == "ravine" else 1
    return 0 < steps <= 2000 and least <= width <= 8 and len(exhibit.lr) <= steps


def _curve(exhibit: Exhibit, name: str) -> np.ndarray:
    return np.array(exhibit.curves[name], float)


def _path(exhibit: Exhibit, curve: str, name: str, colour: str, style: str) -> Curve:
    points = _curve(exhibit, curve)
    return Curve(name, points[:, 0], points[:, 1], colour, style)


def _title(exhibit: Exhibit) -> str:
    return _TITLES.get(exhibit.name, exhibit.name.capitalize())


def _cells(table: np.ndarray, largest: float) -> list[list[WeightCell]]:
    rows = []
    for step, row in enumerate(table[:_MOST_STEPS] + 0.0):  # adding 0.0 turns -0.0 into 0.0
        shades = np.nan_to_num(np.abs(row) / largest).clip(0, 1).round(2)
        rows.append([WeightCell(_weight(row[j], is_future=j > step), shades[j]) for j in range(len(row))])
    return rows


def _weight(value: float, is_future: bool) -> str:
    if is_future and not value:
        return ""
    if np.isnan(value):
        return "NaN"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:.0e}"
