"""Finds clipping and optimizer options that change with the step or the epoch, which a few updates miss."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from . import frames, syntax
from .dataflow import DataFlow, Variable, called_name, last_name
from .frames import Numbers, RunningLine

_CLIPS = re.compile("clip|clamp")
_LIMITS = ("min", "max", "minimum", "maximum")
"""With these, or with a comparison, a script clips by hand."""
_HOLDS_OPTIONS = re.compile("opt|hyperparams", re.IGNORECASE)


def clipping_depends_on_step(places: Sequence[RunningLine], numbers: Sequence[Numbers]) -> bool:
    """`places` is the stack of an update, and `numbers` are the script's variables at each update."""
    counters = set()
    for code, last in numbers[-1].items():
        for expression, value in last.items():
            if type(value) is int and numbers[0].get(code, {}).get(expression, value) != value:
                name = last_name(syntax.expression(expression))
                counters |= {Variable(name), Variable(name, code)}
    return _clips_by_step(DataFlow(places), counters)


def later_changes(options: Collection[str], hooks: Iterable[Any] = ()) -> list[str]:
    """Phrases for `Recipe.unread`. Call this from inside an optimizer's update, traced or not.

    `options` are the optimizer's, without the learning rate. `hooks` are the user's functions that a library
    calls while it trains.
    """
    flow, found = DataFlow(frames.stack(), hooks), []
    if _clips_by_step(flow, set()):
        found.append("clipping after the first updates, because it depends on the step or the epoch")
    for target in flow.stores:
        owner = ast.unparse(target.value) if isinstance(target, (ast.Attribute, ast.Subscript)) else ""
        if last_name(target) in options and _HOLDS_OPTIONS.search(owner):
            found.append(f"later values of `{last_name(target)}`, which the script sets as it trains")
    return found


def _clips_by_step(flow: DataFlow, counters: set[Variable]) -> bool:
    gradients, varying = flow.gradients(), flow.varying(counters)
    for expression in flow.expressions:
        name = called_name(expression.node)
        if _CLIPS.search(name):
            deciding = expression.values | expression.conditions
        elif name in _LIMITS or isinstance(expression.node, ast.Compare):
            deciding = expression.values
        else:
            continue
        if ("clip_grad" in name or expression.values & gradients) and deciding & varying:
            return True
    return False
