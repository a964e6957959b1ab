"""What the writers share: the templates, and numbers, calls and comments as Python source."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from optconform.reference.traits import TRAITS

from ..grouping import Branch
from ..plan import FROZEN, Plan, PlannedRule
from ..read.values import Value
from .formulas import Dialect, real, schedule_function

WIDTH = 100


@dataclass(frozen=True)
class Draft:
    """One way to write a port."""

    grade: str
    """`native` or `subclass`."""
    template: str
    plan: Plan
    dialect: Dialect
    context: Mapping[str, Any]
    """What its template needs besides the plan."""

    def render(self, origin: str, warnings: Sequence[str] = ()) -> str:
        """The text of the file. `origin` and `warnings` may hold a user's words, so they become comments."""
        text = _TEMPLATES.get_template(self.template).render(
            plan=self.plan, xp=self.dialect, origin=origin, warnings=warnings, **self.context
        )
        return text.rstrip("\n") + "\n"


def string(text: str) -> str:
    """Any text as a string literal."""
    return json.dumps(text) if text.isascii() else ascii(text)


def comment(text: str) -> str:
    """Any text as comment lines, with nothing in it that an editor would hide."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    # Python would take `--encoding=rope` in the first two lines for the file's own encoding.
    visible = re.sub(r"coding(?=[:=])", "coding ", visible)
    return textwrap.fill(visible, WIDTH - 10, initial_indent="# ", subsequent_indent="# ")


def call(head: str, arguments: Sequence[str], close: str = ")") -> str:
    """A call on one line or, if that is long, with an argument a line. `head` has the opening bracket."""
    line = f"{head}{', '.join(arguments)}{close}"
    if len(line) <= WIDTH - 4:
        return line
    return "\n".join([head, *(f"    {argument}," for argument in arguments), close])


def at_step(plan: Plan, value: Value, step: str) -> str:
    """An expression for a value at `step`."""
    if not value.curve:
        return real(value.factor)
    evaluated = f"{plan.curves[value.curve]}({step})"
    return evaluated if value.factor == 1 else f"{real(value.factor)} * {evaluated}"


def number_or_function(plan: Plan, value: Value) -> str:
    """A constant as a number, and anything else as a function of the step."""
    if not value.curve:
        return real(value.factor)
    return plan.curves[value.curve] if value.factor == 1 else f"lambda step: {at_step(plan, value, 'step')}"


def builtin_options(update: PlannedRule, by_role: Mapping[str, str]) -> dict[str, str]:
    """Expressions by the built-in's own option names, for those roles and flags that it has."""
    names = {"lr": update.builtin.info.rate, **update.builtin.binding.names}
    items: dict[str, list[str]] = {}
    for role, expression in {**by_role, **dict.fromkeys(update.flags, "True")}.items():
        if role in names:
            items.setdefault(names[role].partition("[")[0], []).append(expression)  # `betas[0]` is an item
    return {name: own[0] if len(own) == 1 else f"({', '.join(own)})" for name, own in items.items()}


def keywords(options: Mapping[str, str]) -> list[str]:
    return [f"{name}={expression}" for name, expression in options.items()]


def _reasons(update: PlannedRule) -> list[str]:
    """Why the built-in will not do."""
    name, found = update.builtin.name, []
    for trait in update.differing:
        meanings = TRAITS[trait].answers
        found.append(f"# {trait} of the recipe: {meanings[update.rule[trait]]}")
        found.append(f"# {trait} of {name}: {meanings[update.builtin.answers[trait]]}")
    return found + [f"# {name} has no {role}." for role in update.lacking]


def state_names(update: PlannedRule) -> tuple[str, ...]:
    """The tensors that a rule keeps from step to step. Each starts at zero."""
    if update.rule.family.name == "sgd":
        return ("velocity",) if "momentum" in update.roles else ()
    return ("m", "v", "peak") if "amsgrad" in update.flags else ("m", "v")


def _condition(branch: Branch) -> str:
    return " and ".join(f"tensor.{kind}" if wanted else f"not tensor.{kind}" for kind, wanted in branch.tests)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"string": string, "comment": comment, "real": real, "condition": _condition}
_TEMPLATES.globals |= {
    "FROZEN": FROZEN,
    "call": call,
    "reasons": _reasons,
    "state_names": lambda update: f"[{', '.join(map(string, state_names(update)))}]",
    "schedule_function": schedule_function,
}
