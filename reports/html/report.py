"""The HTML report: one file that needs no network."""

import functools
import itertools
from typing import Any

from .. import summary
from ..lookup import Lookup
from ..model import Comparison, Results
from . import discrepancies, matrix, momentum, pages

LARGEST = 3_000_000
"""The size of a report in bytes, whatever the results."""
_ROOMS = [(150, 12_000), (60, 5000), (12, 600), (2, 0)]
"""The items in a list, and the traits listed by target. A report takes the first pair that fits."""
_PLOTS = 64


def render(results: Results, comparison: Comparison | None = None) -> str:
    """The text of `report.html`."""
    for most, listed in _ROOMS:
        text = pages.render("report.html", **_view(Lookup(results, listed), comparison, most))
        if len(text.encode()) <= LARGEST:
            break
    return text


def _view(lookup: Lookup, comparison: Comparison | None, most: int) -> dict[str, Any]:
    results, concerns = lookup.results, summary.concerns(lookup.results)
    rows, plots = summary.rows(results), itertools.count()
    return {
        "results": results,
        "comparison": comparison,
        "lookup": lookup,
        "most": most,
        "headline": summary.headline(results, comparison),
        "versions": summary.moved(comparison) if comparison else summary.versions(results),
        "state": _state(results, comparison, bool(concerns)),
        "of_cause": comparison
        and functools.partial(
            discrepancies.of_cause, comparison=comparison, old=Lookup(comparison.old, 0), new=lookup
        ),
        "concerns": concerns,
        "of_concern": functools.partial(discrepancies.of_concern, lookup=lookup),
        "may_plot": lambda: next(plots) < min(_PLOTS, most),
        "described": {(row.target, row.environment): row for row in rows},
        "followers": momentum.followers(rows, lookup),
        "weights": list(momentum.weights(results)),
        "schedules": list(momentum.schedules(results)),
        "ravines": list(momentum.ravines(results)),
        "releases": matrix.releases(lookup),
        "families": matrix.families(lookup),
        "ledger": functools.partial(matrix.ledger, lookup),
        "unsupported": matrix.unsupported(lookup),
    }


def _state(results: Results, comparison: Comparison | None, concerned: bool) -> tuple[str, str]:
    """The verdict as a tone and a word."""
    if comparison and comparison.exit_status == 1:
        return "bad", "Changed"
    if results.problems or not results.findings or (comparison and comparison.exit_status):
        return "bad", "Incomplete"
    if comparison:
        return "good", "Unchanged"
    return ("warn", "Needs attention") if concerned else ("good", "Complete")
