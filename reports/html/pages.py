"""Fills the templates. Whatever is not `Markup` stays text, and no one value can swell a page."""

from pathlib import Path
from typing import Any

import jinja2

from .. import summary
from ..terminal import printable

LONGEST = 600
"""The characters of a name or message that a page shows. The filter `whole` lifts the limit."""


def _clipped(value: Any) -> Any:
    return value[:LONGEST] + "…" if type(value) is str and len(value) > LONGEST else value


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
    "whole": environment.filters["escape"],
}


def render(template: str, **values: Any) -> str:
    """The text of a page in `templates/`."""
    return printable(environment.get_template(template).render(values))
