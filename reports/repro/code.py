"""Turns names and values into Python source. Whatever a template does not write itself goes through here."""

import contextlib
import keyword
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2


class Inexpressible(Exception):
    """There is no short script for the finding. The message says why."""


class RawCode(str):
    """Code, which goes into a script as it is."""

    def __repr__(self) -> str:
        return str(self)


def refuse(why: str) -> NoReturn:
    raise Inexpressible(why)


def name(dotted: str) -> str:
    """Returns a dotted name, if it is one."""
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted.split(".")):
        refuse("one of its names is not a Python identifier")
    return dotted


def literal(value: Any) -> str:
    """Returns the source of a plain value. None stands for NaN, as in a results file."""
    if isinstance(value, list):
        is_long_table = value and isinstance(value[0], list) and len(repr(value)) > 80
        if not is_long_table:
            return textwrap.fill(repr(value), 90, subsequent_indent=" " * 4, break_long_words=False)
        rows = [
            textwrap.fill(f"{row!r},", 100, initial_indent=" " * 4, subsequent_indent=" " * 5)
            for row in value
        ]
        return "\n".join(["[", *rows, "]"])
    if isinstance(value, str) and not set(value) & set("'\""):
        return f'"{repr(value)[1:-1]}"'
    return 'float("nan")' if value is None else repr(value)


def arguments(options: Mapping[str, Any], **expressions: str) -> str:
    """Returns keyword arguments. An option whose name starts with `*` is passed by position."""
    given = {**options, **{key: RawCode(code) for key, code in expressions.items()}}
    return ", ".join(
        f"*{value!r}" if key.startswith("*") else f"{name(key)}={value!r}" for key, value in given.items()
    )


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"name": name, "literal": literal}
_templates.globals |= {"refuse": refuse, "arguments": arguments}


def render(template: str, values: Mapping[str, Any]) -> str:
    """Returns the script that a file of `templates/` gives for these values."""
    try:
        return _templates.get_template(template).render(values).rstrip() + "\n"
    except jinja2.TemplateNotFound:
        raise Inexpressible("the report writes none for this framework") from None


@contextlib.contextmanager
def reading_scenario() -> Iterator[None]:
    """A stored scenario is untyped and may come from any file. A damaged one costs only its script."""
    try:
        yield
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, jinja2.UndefinedError):
        raise Inexpressible("its stored scenario is not one that this optconform can read") from None
