"""A summary that fits a pull request comment or a job summary."""

import re
from collections.abc import Iterable, Iterator

from . import summary
from .model import Comparison, Results
from .terminal import printable

_LONGEST = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MOST = 25


def _text(text: str) -> str:
    """One line that renders as typed. The joiner keeps `@name` from notifying anyone."""
    line = " ".join(printable(text)[:1000].split())
    line = re.sub(r"[\\`*_\[\]|~$#!]|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]", r"\\\g<0>", line)
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&zwj;")


def _section(title: str, items: Iterable[list[str]]) -> Iterator[str]:
    listed = list(items)
    if listed:
        yield f"\n### {title}\n"
    for first, *rest in listed[:_MOST]:
        yield from [f"- {_text(first)}", *(f"  - {_text(line)}" for line in rest if line)]
    if len(listed) > _MOST:
        yield f"- … and {len(listed) - _MOST} more, in `report.html`"


def _lines(results: Results, comparison: Comparison | None) -> Iterator[str]:
    yield f"## optconform: {_text(summary.headline(results, comparison))}\n"
    yield _text(summary.moved(comparison) if comparison else summary.versions(results))
    yield from _section("Could not finish", ([problem] for problem in results.problems))
    if comparison:
        if comparison.failures and comparison.accept:
            yield f"\nTo accept the changes:\n\n    {' '.join(printable(comparison.accept).splitlines())}"
        yield from _section(
            "Changed", ([c.title, *summary.explain(c, comparison)] for c in comparison.failures)
        )
        yield from _section("Waived", ([cause.title, cause.waiver] for cause in comparison.waived))
        yield from _section("Waivers that match nothing", ([waiver] for waiver in comparison.stale_waivers))
        yield from _section("Notices", ([cause.title] for cause in comparison.notices))
        return
    yield from _section("Needs attention", ([c.title, c.sentence] for c in summary.concerns(results)))
    if rows := summary.rows(results):
        yield "\n### Rules\n\n| target | version | family | rule |\n|---|---|---|---|"
    for row in rows[:_MOST]:
        yield f"| {' | '.join(map(_text, (row.target, row.version, row.family, row.rule)))} |"
    if len(rows) > _MOST:
        yield f"\n… and {len(rows) - _MOST} more, in `report.html`"


def render(results: Results, comparison: Comparison | None = None) -> str:
    """The text of `summary.md`."""
    text = "\n".join(_lines(results, comparison)) + "\n"
    if len(text) > _LONGEST:
        text = text[:_LONGEST].rpartition("\n")[0] + "\n\n… the rest is in `report.html`\n"
    return text
