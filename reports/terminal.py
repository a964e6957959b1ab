"""Results as the command line prints them: the answer first."""

import re

from rich.console import Console
from rich.table import Table
from rich.text import Text

from . import summary
from .model import Comparison, Results

_MOST = 12
"""Of the concerns and notices. The report has the rest."""


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey and XML forbids."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def show(console: Console, results: Results, comparison: Comparison | None = None) -> None:
    """Prints what changed if there is a comparison, and otherwise each target's rule."""

    def say(text: str = "", style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    def section(title: str, items: list[list[str]], style: str, most: int = _MOST) -> None:
        if items:
            say(f"\n{title}", f"bold {style}")
        for first, *rest in items[:most]:
            say(f"- {first}", style)
            for line in filter(None, rest):
                say(f"    {line}")
        if len(items) > most:
            say(f"- … and {len(items) - most} more, in the report")

    if not comparison and (rows := summary.rows(results)):
        table = Table("target", "version", "family", "rule", "error", "confirmed", box=None, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for row in rows:
            error = "" if row.error is None else summary.number(row.error, 2)
            cells = (row.target, row.version, row.family, row.rule, error, row.confirmed)
            table.add_row(*(Text(printable(cell)) for cell in cells))
        console.print(table)
        say()
    say(summary.headline(results, comparison), "bold")
    if releases := summary.moved(comparison) if comparison else summary.versions(results):
        say(f"Versions: {releases}")
    if comparison:
        failures = [[cause.title, *summary.explain(cause, comparison)] for cause in comparison.failures]
        section("Changed", failures, "red", most=len(failures))
        section("Waived", [[cause.title, f"Reason: {cause.waiver}"] for cause in comparison.waived], "")
        section("Waivers that match nothing", [[waiver] for waiver in comparison.stale_waivers], "yellow")
        section("Notices", [[cause.title] for cause in comparison.notices], "")
    else:
        section("Needs attention", [[c.title, c.sentence] for c in summary.concerns(results)], "yellow")
    section("Could not finish", [[problem] for problem in results.problems], "red")
    if comparison and comparison.failures and comparison.accept and not results.problems:
        say(f"\nTo accept these changes, run:\n    {comparison.accept}")
