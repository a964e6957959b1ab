"""Fills the templates. Whatever is not `Markup` stays text, and no one value can swell a page."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from .. import summary
from ..wrapping import printable

LONGEST = 600
"""The characters of a name or message that a page shows. The filter `whole` lifts the limit."""


def _clipped(value: Any) -> Any:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return value[:LONGEST] + "…" if is_plain_text and len(value) > LONGEST else value


def _prose(text: str) -> Markup:
    """A sentence, in which what stands in backticks or on an indented line is code."""
    safe = re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(_clipped(text))))
    return Markup(re.sub(r"\n +(.+)", r" <code>\1</code>", safe))


def _dotted(name: str) -> Markup:
    """A name that may wrap after a dot, colon, slash or underscore, but not inside a number."""
    pieces = re.split(r"(?<=[.:/_])(?=[A-Za-z])", _clipped(name))
    return Markup("<wbr>").join(pieces)


environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_clipped,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.filters |= {
    "number": summary.number,
    "counted": summary.count,
    "few": summary.few,
    "whole": escape,
    "prose": _prose,
    "dotted": _dotted,
}


def render(template: str, **values: Any) -> str:
    """Returns the text of a page in `templates/`."""
    return printable(environment.get_template(template).render(values))


def compile_templates() -> None:
    """Compiles every page and part ahead of `render`."""
    for name in environment.list_templates(extensions=["html"]):
        environment.get_template(name)
