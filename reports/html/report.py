"""The HTML report: one file that needs no network."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from .. import phrases, story
from ..comparison import Comparison
from ..findings import Question
from ..lookup import Lookup
from ..model import Results
from ..outline import RateCurve
from . import cards, figures, ledger, matrix, momentum, pages

LARGEST = 3_000_000
"""The most bytes that a report takes, whatever the results."""
_MOST_PLOTS = 64
_CURVE_LOOKS = [("blue", "solid"), ("orange", "dashed"), ("green", "dotted"), ("ink", "thin")]


@dataclass(frozen=True)
class _Room:
    """How much a report shows."""

    items: int
    """The most items of any list."""
    questions: int
    """The most rows under "Every finding"."""


_ROOMS = [_Room(150, 12_000), _Room(150, 7000), _Room(60, 3000), _Room(12, 600), _Room(2, 0)]
"""A report takes the first that fits."""
_BYTES_OF_A_QUESTION = 230
"""About the least that one takes. It saves rendering a report that cannot fit."""


class _PlotBudget:
    """Draws evidence until the page has enough plots."""

    def __init__(self, left: int) -> None:
        self.left = left

    def draw(self, card: cards.Card) -> Markup:
        if not self.left:
            return Markup()
        plot = card.evidence.plot() if card.evidence else _rates_of(card.curves)
        if plot:
            self.left -= 1
        return plot


def render(results: Results, comparison: Comparison | None = None) -> str:
    """Returns the text of `report.html`."""
    told = story.tell(results, comparison)
    for room in _ROOMS:
        lookup = Lookup(results, room.questions)
        if len(lookup.anchors) * _BYTES_OF_A_QUESTION > LARGEST * 0.7:
            continue
        text = pages.render("report.html", **_view(told, lookup, comparison, room.items))
        if len(text.encode()) <= LARGEST:
            break
    return text


def _view(told: story.Story, lookup: Lookup, comparison: Comparison | None, most: int) -> dict[str, Any]:
    results = lookup.results
    return {
        "told": told,
        "results": results,
        "comparison": comparison,
        "lookup": lookup,
        "before": Lookup(comparison.old, most=0) if comparison else None,
        "most": most,
        "phrases": phrases,
        "card_of": functools.partial(cards.of_cause, lookup=lookup),
        "card_of_unexplained": functools.partial(cards.of_unexplained, lookup=lookup),
        "upgrade_title": functools.partial(story.upgrade_title, results),
        "plots": _PlotBudget(min(_MOST_PLOTS, most)),
        "rule_rows": {row.target_id: row for row in told.rules},
        "rates_of": _rates_of,
        "laws": ledger.laws(lookup),
        "momentum_question": Question("momentum-rule"),
        "followers": momentum.followers(told.rules, lookup),
        "weights": list(momentum.weights(lookup)),
        "schedules": list(momentum.schedules(lookup)),
        "ravines": list(momentum.ravines(lookup)),
        "matrices": matrix.matrices(lookup),
        "ledger_of": functools.partial(ledger.lines, lookup),
        "refusals": ledger.refusals(lookup),
    }


def _rates_of(rates: Sequence[RateCurve]) -> Markup:
    """The plot of a recipe's learning rates; empty if it has none."""
    whole = [curve for curve in rates if 0 < len(curve.steps) == len(curve.rates) <= 2000]
    curves = [
        figures.Curve(curve.name, curve.steps, curve.rates, *look)
        for curve, look in zip(whole, _CURVE_LOOKS, strict=False)
    ]
    if not curves:
        return Markup()
    return figures.plot("The learning rate over the run.", curves, y_label="learning rate", size=(360, 170))
