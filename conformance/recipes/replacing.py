"""Judges another optimizer class or chain by its miniature's updates, and not by its name."""

from collections.abc import Sequence
from dataclasses import replace

from optconform.reports.changes import Cause
from optconform.reports.recipe import StoredOptimizer, StoredRecipe

from .difference import RecipeDifference


def as_measured(
    replaced: RecipeDifference, causes: Sequence[Cause], old: StoredRecipe, new: StoredRecipe
) -> RecipeDifference:
    """Adds what the miniatures showed of other classes or chains, whose tensors and settings are the same."""
    if causes:
        # A changed trait, such as where weight decay goes in, says more than a recording does.
        cause = next((each for each in causes if each.findings[0].kind != "recording"), causes[0])
        return replace(replaced, what=f"{replaced.what}; {cause.what}", size=causes[0].size)
    pairs = zip(old.optimizers, new.optimizers, strict=False)
    if len(old.optimizers) == len(new.optimizers) and all(_is_respelled(was, now) for was, now in pairs):
        return RecipeDifference(replaced.part, f"{replaced.what}, with the same updates", fails=False)
    return replaced


def _is_respelled(old: StoredOptimizer, new: StoredOptimizer) -> bool:
    """Whether equal miniatures vouch for the real tensors. For a class, such as 8-bit Adam, they do not."""

    def switched_on(side: StoredOptimizer) -> set[str]:
        everything = [side.options, *(group.options for group in side.groups)]
        return {name for options in everything for name, value in options.items() if value}

    is_shown = all(side.is_stock_chain and side.miniature for side in (old, new))
    return is_shown and switched_on(old) == switched_on(new)
