"""Lines up a recipe's optimizers between two runs, so that building them in another order is no change."""

import itertools

from msgspec.structs import replace

from optconform.reports.findings import RECIPE
from optconform.reports.model import Results
from optconform.reports.recipe import StoredOptimizer, StoredRecipe, optimizer_target

from . import names


def in_order_of(new: Results, old: Results) -> Results:
    """Returns `old`, with each recipe's optimizers and their findings numbered as in `new`."""
    for name in old.targets.keys() & new.targets.keys():
        then, now = old.targets[name].recipe, new.targets[name].recipe
        if then and now and (order := counterparts(then, now)) != sorted(order):
            old = _renumbered(old, name, then, order)
    return old


def counterparts(old: StoredRecipe, new: StoredRecipe) -> list[int]:
    """For each optimizer of `new`, the index of the old one that trained its tensors."""
    places = range(len(old.optimizers))
    if len(places) != len(new.optimizers) or len(places) == 1:
        return list(places)
    then, now = (list(map(_tensors, side.optimizers)) for side in (old, new))

    def likeness(pair: tuple[int, int]) -> tuple[int, bool, bool]:
        was, place = pair
        is_same_class = old.optimizers[was].name == new.optimizers[place].name
        return len(then[was] & now[place]), is_same_class, was == place

    found: dict[int, int] = {}
    for was, place in sorted(itertools.product(places, places), key=likeness, reverse=True):
        if place not in found and was not in found.values():
            found[place] = was
    return [found[place] for place in places]


def _tensors(optimizer: StoredOptimizer) -> set[str]:
    return set(names.unfold_all([row.names for group in optimizer.groups for row in group.tensors]))


def _renumbered(results: Results, name: str, recipe: StoredRecipe, order: list[int]) -> Results:
    renamed = {optimizer_target(name, was): optimizer_target(name, now) for now, was in enumerate(order)}
    findings = [
        replace(each, target=renamed[each.target]) if each.target in renamed and each.kind != RECIPE else each
        for each in results.findings
    ]
    targets = {renamed.get(own, own): target for own, target in results.targets.items()}
    # The recipe stays with the first optimizer's target.
    first = results.targets[name]
    targets[renamed[name]] = replace(first, recipe=None)
    reordered = replace(recipe, optimizers=[recipe.optimizers[was] for was in order])
    targets[name] = replace(targets.get(name, first), recipe=reordered, packages=first.packages)
    return replace(results, findings=findings, targets=targets)
