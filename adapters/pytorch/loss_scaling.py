"""Describes a `GradScaler`, and the scale that a loop gives it by hand."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ..recipe import Part
from ..watch import frames, syntax

_SETTINGS = ("init_scale", "growth_factor", "backoff_factor", "growth_interval")


def describe(scaler: Any, new_scales: Sequence[float | None] = ()) -> Part | None:
    """`new_scales` has the argument of each call of `scaler.update` that was watched."""
    if scaler is None or not scaler.is_enabled():
        return None
    settings = {name: getattr(scaler, f"_{name}") for name in _SETTINGS}
    if _is_fixed(new_scales):
        return Part("GradScaler with a fixed scale", {**settings, "new_scale": new_scales[0]})
    return Part("GradScaler", settings)


def unread(
    scaler: Any, new_scales: Sequence[float | None], places: Sequence[frames.RunningLine]
) -> list[str]:
    """Returns a phrase for each way in which the loop sets the scale, if that is not to one number."""
    if scaler is None or _is_fixed(new_scales):
        return []
    # The source shows a call that waits for a later step, or for an overflow, which depends on the data.
    phrases = []
    for place in frames.users(places):
        names = place.names
        for node in syntax.walk(frames.body_of(place.code)):
            is_update = isinstance(node, ast.Call) and syntax.method_of(node) == "update"
            if (
                is_update
                and (node.args or node.keywords)
                and frames.resolve(node.func.value, names) is scaler
            ):
                phrases.append(f"the loss scale that `{syntax.excerpt(node)}` sets")
    if not phrases and any(new_scales):
        phrases.append("the loss scale that the loop sets by hand")
    return phrases


def _is_fixed(new_scales: Sequence[float | None]) -> bool:
    return len(set(new_scales)) == 1 and new_scales[0] is not None
