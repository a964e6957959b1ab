"""The story at a size that fits a pull request comment or a job summary."""

import re
from collections.abc import Iterator

from . import story
from .comparison import Comparison
from .model import Results
from .wrapping import printable

_LONGEST = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MOST = 25
_HARMLESS_CODE = re.compile(r"((?<![\w`\\])`[\w.,=*() -]+`(?![\w`]))")
_MARKUP = re.compile(r"[\\`*_\[\]|~$#!]|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]")


def render(results: Results, comparison: Comparison | None = None) -> str:
    """Returns the text of `summary.md`."""
    text = "\n".join(_lines(story.tell(results, comparison), with_rules=not comparison)) + "\n"
    if len(text) > _LONGEST:
        text = text[:_LONGEST].rpartition("\n")[0] + "\n\n… the rest is in `report.html`\n"
    return text


def _lines(told: story.Story, with_rules: bool) -> Iterator[str]:
    yield f"## optconform: {_text(told.verdict.headline)}"
    if told.covered:
        yield f"\n{_text(told.covered)}"
    if told.versions:
        yield f"\nVersions: {_text(', '.join(told.versions))}"
    for section in told.sections:
        yield f"\n### {_text(section.title)}\n"
        for item in section.items[:_MOST]:
            yield f"- **{_text(item.title)}**" if item.lines else f"- {_text(item.title)}"
            yield from (f"  - {_text(line)}" for line in item.lines)
        if len(section.items) > _MOST:
            yield f"- … and {len(section.items) - _MOST} more, in `report.html`"
        if section.fails and told.accept:
            yield f"\nTo accept these changes, run:\n\n    {' '.join(printable(told.accept).splitlines())}"
    if with_rules and told.rules:
        yield "\n### Update rules\n\n| target | version | update rule |\n|---|---|---|"
        for row in told.rules[:_MOST]:
            yield f"| {_text(row.target)} | {_text(row.release)} | {_text(row.rule)} |"
        if len(told.rules) > _MOST:
            yield f"\n… and {len(told.rules) - _MOST} more, in `report.html`"


def _text(text: str) -> str:
    """One line that renders as typed. An option or name in backticks renders as code."""
    pieces = _HARMLESS_CODE.split(" ".join(printable(text)[:1000].split()))
    return "".join(piece if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def _escaped(text: str) -> str:
    """The joiner keeps `@name` from notifying anyone."""
    text = _MARKUP.sub(r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&zwj;")
