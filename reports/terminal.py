"""The story as the command line prints it."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from . import story
from .comparison import Comparison
from .model import Results
from .rules import RuleRow
from .wrapping import printable, wrap

_MOST = 12
"""Of a section's items. The report has the rest."""
_ROOM_FOR_A_RULE = 40
_STYLES = {"good": "green", "warn": "yellow", "bad": "red", "plain": ""}


def say(console: Console, text: str = "", style: str = "", first: str = "", rest: str = "") -> None:
    """Prints `text`, wrapped to the console's width."""
    console.print(Text(wrap(text, console.width, first, rest), style), soft_wrap=True)


def show(console: Console, results: Results, comparison: Comparison | None = None) -> None:
    """Prints what changed if there is a comparison, and otherwise each target's rule."""
    told = story.tell(results, comparison)
    if told.rules and not comparison:
        _show_rules(console, told.rules, is_merged=len(results.environments) > 1)
        others = {finding.target for finding in results.findings} - {row.target for row in told.rules}
        if others:
            say(console, f"{len(others):,} more have no named rule, and were recorded.\n")
    say(console, told.verdict.headline, "bold")
    if told.covered:
        say(console, told.covered)
    if told.versions:
        say(console, f"Versions: {', '.join(told.versions)}", rest="  ")
    for section in told.sections:
        style = _STYLES[section.tone]
        say(console, f"\n{section.title}", f"bold {style}")
        shown = section.items if section.fails else section.items[:_MOST]
        for item in shown:
            say(console, item.title, style, first="- ", rest="  ")
            for line in item.lines:
                say(console, line, first="    ", rest="    ")
        if len(shown) < len(section.items):
            say(console, f"- … and {len(section.items) - len(shown)} more, in the report")
    if told.accept:
        say(console, f"\nTo accept these changes, run:\n    {told.accept}")


def _show_rules(console: Console, rows: Sequence[RuleRow], is_merged: bool) -> None:
    columns = {
        "target": [row.target for row in rows],
        "version": [row.release for row in rows],
        "update rule": [row.rule for row in rows],
        "runs that match": [row.matching_runs or "-" for row in rows],
    }
    if not any(row.matching_runs for row in rows):
        del columns["runs that match"]
    # The line under the table has the versions too, so they are the first to make room for the rule.
    if not is_merged and not _leaves_room(columns, console.width, _ROOM_FOR_A_RULE):
        del columns["version"]
    if not _leaves_room(columns, console.width, _ROOM_FOR_A_RULE // 2):
        columns.pop("runs that match", None)
    table = Table(*columns, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    longest = max(map(len, columns["target"]))
    table.columns[0].min_width = min(longest, console.width * 3 // 5)
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*(Text(printable(cell)) for cell in cells))
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
    console.print()


def _leaves_room(columns: dict[str, list[str]], width: int, room: int) -> bool:
    """Whether the other columns leave the rules this much room, or all that they need."""
    widths = {name: max(map(len, [name, *cells])) for name, cells in columns.items()}
    rule = min(widths.pop("update rule"), room)
    return sum(widths.values()) + 2 * len(widths) + rule <= width
