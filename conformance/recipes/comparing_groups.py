"""Compares two recipes tensor by tensor, so that reordering or splitting groups is no change."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from optconform.adapters.recipe import CODE
from optconform.reports import summary
from optconform.reports.recipe import StoredGroup, StoredOptimizer, StoredRecipe, StoredTensors

from . import names, words
from .curves import widest_gap
from .difference import WHOLE_UPDATE, RecipeDifference, distance, part_changes, relative_change, same, went

_MOST_APART = 3
"""If an option changed in more ways than this, as layer-wise learning rates do, they are told as one."""


class _Treatment(NamedTuple):
    """All that is known of a tensor, apart from its name."""

    state: str
    """`trained`, `frozen` or `left out of the optimizer`."""
    optimizer: int
    group: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _GroupPair:
    """The tensors that were in one group, and are now in one group."""

    old: StoredGroup
    new: StoredGroup
    tensors: list[str]


@dataclass
class _OptionChange:
    old: Any
    new: Any
    tensors: list[str] = field(default_factory=list)


class GroupComparison:
    """The tensors of two recipes, with their groups' options and curves."""

    def __init__(self, old: StoredRecipe, new: StoredRecipe) -> None:
        self.old, self.new = old, new
        self.then, self.now = _treatments(old), _treatments(new)

    def differences(self) -> Iterator[RecipeDifference]:
        yield from self._renamed_or_replaced()
        both = [name for name in self.now if name in self.then]
        for was, now, own in self._changes(both, lambda treatment: treatment.state):
            what = f"{names.described(own)} went from {was} to {now}"
            yield RecipeDifference("groups", what, WHOLE_UPDATE, reshapes=True)
        for was, now, own in self._changes(both, lambda treatment: treatment.dtype):
            what = f"the dtype went from {was} to {now} on {names.described(own)}"
            yield RecipeDifference("parameters", what)
        if resized := [name for name in both if self.then[name].shape != self.now[name].shape]:
            other_rank = any(len(self.then[name].shape) != len(self.now[name].shape) for name in resized)
            what = f"the shape changed of {names.described(resized)}"
            yield RecipeDifference("parameters", what, fails=other_rank, reshapes=other_rank)
        trained = [name for name in both if self.then[name].state == self.now[name].state == "trained"]
        for was, now, own in self._changes(trained, lambda treatment: treatment.optimizer):
            what = f"{names.described(own)} moved from {_label(self.old, was)} to {_label(self.new, now)}"
            yield RecipeDifference("groups", what, WHOLE_UPDATE, reshapes=True)
        stayed = [name for name in trained if self.then[name].optimizer == self.now[name].optimizer]
        rates = {(_rate(self.old, self.then[name]), _rate(self.new, self.now[name])) for name in stayed}
        new_rates = [[was, now] for was, now in rates if not same(was, now)]
        for index, own in summary.grouped(stayed, lambda name: self.now[name].optimizer).items():
            yield from self._within_optimizer(index, own, new_rates)

    def _changes(
        self, tensors: Sequence[str], aspect: Callable[[_Treatment], Any]
    ) -> Iterator[tuple[Any, Any, list[str]]]:
        """Yields an old value of `aspect`, a new one, and the tensors that went from the one to the other."""
        pairs = summary.grouped(tensors, lambda name: (aspect(self.then[name]), aspect(self.now[name])))
        return ((was, now, own) for (was, now), own in pairs.items() if was != now)

    def _renamed_or_replaced(self) -> Iterator[RecipeDifference]:
        gone = [name for name in self.then if name not in self.now]
        added = [name for name in self.now if name not in self.then]
        if gone and Counter(self.then[name] for name in gone) == Counter(self.now[name] for name in added):
            what = f"{names.described(gone, 2)} now go by other names, such as `{added[0]}`"
            yield RecipeDifference("parameters", what, fails=False)
            self.then |= {name: self.now[name] for name in added}
            return
        if gone:
            what = f"the model no longer has {names.described(gone)}"
            yield RecipeDifference("parameters", what, reshapes=True)
        for state, own in summary.grouped(added, lambda name: self.now[name].state).items():
            what = f"the model now has {names.described(own)}, {state}"
            yield RecipeDifference("parameters", what, reshapes=True)

    def _within_optimizer(
        self, index: int, tensors: Sequence[str], new_rates: Sequence[list[Any]]
    ) -> Iterator[RecipeDifference]:
        """Compares the options and curves of the tensors that one optimizer holds on both sides.

        `new_rates` has the old and new value of each learning rate that changed. A schedule that takes one
        as an argument does not tell it again.
        """
        old, new = self.old.optimizers[index], self.new.optimizers[index]
        by_groups = summary.grouped(tensors, lambda name: (self.then[name].group, self.now[name].group))
        pairs = [_GroupPair(old.groups[was], new.groups[now], own) for (was, now), own in by_groups.items()]
        were_empty, are_empty = (sum(not group.tensors for group in side.groups) for side in (old, new))
        if len(old.groups) == len(new.groups):
            in_place = zip(old.groups, new.groups, strict=True)
            pairs += [
                _GroupPair(was, now, []) for was, now in in_place if not was.tensors and not now.tensors
            ]
        elif were_empty != are_empty:
            what = went(f"the number of {new.name}'s empty groups", were_empty, are_empty)
            yield RecipeDifference("groups", what)
        # An option that only one release or class has is covered by the rule's own measurements.
        is_same_code = old.name == new.name and not summary.moves(self.old.versions, self.new.versions)
        found: list[RecipeDifference] = []
        for option, changes in _option_changes(old, new, pairs, is_same_code).items():
            found += _of_option(option, changes, new, len(tensors))
        found += _of_schedule(old, new, pairs, len(tensors), new_rates)
        who = f"{_label(self.new, index)}: " if len(self.new.optimizers) > 1 else ""
        yield from (replace(difference, what=who + difference.what, optimizer=index) for difference in found)


def tensor_names(recipe: StoredRecipe) -> set[str]:
    return set(_treatments(recipe))


def _treatments(recipe: StoredRecipe) -> dict[str, _Treatment]:
    found: dict[str, _Treatment] = {}

    def add(rows: Sequence[StoredTensors], state: str, optimizer: int = -1, group: int = -1) -> None:
        for row in rows:
            for name in names.unfold(row.names):
                while name in found:  # a second optimizer holds it too
                    name += " (again)"
                found[name] = _Treatment(state, optimizer, group, row.dtype, tuple(row.shape))

    for index, optimizer in enumerate(recipe.optimizers):
        for number, group in enumerate(optimizer.groups):
            add(group.tensors, "trained", index, number)
    add(recipe.frozen, "frozen")
    add(recipe.left_out, "left out of the optimizer")
    return found


def _rate(recipe: StoredRecipe, trained: _Treatment) -> float | None:
    optimizer = recipe.optimizers[trained.optimizer]
    rate = optimizer.groups[trained.group].options.get("lr", optimizer.options.get("lr"))
    return rate if isinstance(rate, int | float) else None


def _label(recipe: StoredRecipe, index: int) -> str:
    """An optimizer's name, with its number if another has the same."""
    name = recipe.optimizers[index].name
    return name if [each.name for each in recipe.optimizers].count(name) == 1 else f"{name} {index + 1}"


def _on(tensors: Sequence[str], total: int) -> str:
    if len(tensors) == total:
        return ""
    return f" on {names.described(tensors)}" if tensors else " in a group that has no tensors"


def _option_changes(
    old: StoredOptimizer, new: StoredOptimizer, pairs: Sequence[_GroupPair], with_one_sided: bool
) -> Mapping[str, list[_OptionChange]]:
    """For each option, the ways in which it changed."""
    found: dict[str, dict[str, _OptionChange]] = {}
    for pair in pairs:
        then, now = old.options | pair.old.options, new.options | pair.new.options
        for option in now | then:
            before, after = then.get(option), now.get(option)
            if (with_one_sided or (option in then and option in now)) and not same(before, after):
                ways = found.setdefault(option, {})
                change = ways.setdefault(repr((before, after)), _OptionChange(before, after))
                change.tensors += pair.tensors
    return {option: list(ways.values()) for option, ways in found.items()}


def _of_option(
    option: str, changes: list[_OptionChange], new: StoredOptimizer, total: int
) -> Iterator[RecipeDifference]:
    is_peak = option == "lr" and any(option in group.curves for group in new.groups)
    subject = "the peak learning rate" if is_peak else words.option(option)
    is_label = "name" in option and all(isinstance(change.old or change.new, str) for change in changes)
    lead = ""
    if len(changes) > _MOST_APART:
        lead = (
            f"{subject} changed on {sum(len(change.tensors) for change in changes):,} tensors. Most of all, "
        )
        changes = [max(changes, key=lambda change: relative_change(change.old, change.new))]
    for change in changes:
        what = lead + went(subject, change.old, change.new) + _on(change.tensors, total)
        size = relative_change(change.old, change.new) if option == "lr" and change.tensors else 0.0
        yield RecipeDifference(
            "groups",
            what,
            size,
            fails=not is_label,
            reshapes=not is_label,
            distance=distance(change.old, change.new),
        )


def _of_schedule(
    old: StoredOptimizer,
    new: StoredOptimizer,
    pairs: Sequence[_GroupPair],
    total: int,
    told: Sequence[list[Any]],
) -> Iterator[RecipeDifference]:
    parts = part_changes(old.schedule, new.schedule, "the schedule", told)
    edits, rewrites = parts.edited, parts.replaced + parts.one_sided
    if old.advances != new.advances and old.schedule and new.schedule:
        edits.append(f"the schedule advanced {words.pace(old)}, and now {words.pace(new)}")
    size, effect = 0.0, ""
    if words.unit(old) == words.unit(new) or not old.curves or not new.curves:
        size, effect = max(_curve_effects(old, new, pairs, total), default=(size, effect))
    elif not edits:
        edits.append(f"the schedule went by {words.unit(old)}, and now goes by {words.unit(new)}")
    # A schedule may be written in another way, if its curves show that it is the same.
    if edits or effect or (rewrites and not (_is_shown_by_curves(old) and _is_shown_by_curves(new))):
        if causes := edits or rewrites:
            what = f"{summary.listed(causes)}; {effect}" if effect else summary.listed(causes)
        elif new.schedule:
            what = f"under {summary.listed(dict.fromkeys(part.name for part in new.schedule))}, {effect}"
        else:
            what = effect
        yield RecipeDifference("schedule", what, size, reshapes=True)
    elif rewrites:
        what = f"{summary.listed(rewrites)}, with the same learning rates"
        yield RecipeDifference("schedule", what, fails=False)


def _is_shown_by_curves(optimizer: StoredOptimizer) -> bool:
    """False for a schedule that follows a metric, or whose code could not be run."""
    return not optimizer.follows_metric and not any(CODE in part.arguments for part in optimizer.schedule)


def _curve_effects(
    old: StoredOptimizer, new: StoredOptimizer, pairs: Sequence[_GroupPair], total: int
) -> Iterator[tuple[float, str]]:
    """Yields the size of each change of a curve, and a phrase for it."""
    tensors_on: dict[tuple[str, int | None, int | None], list[str]] = {}
    for pair in pairs:
        for option in pair.old.curves | pair.new.curves:
            curves = option, pair.old.curves.get(option), pair.new.curves.get(option)
            tensors_on.setdefault(curves, []).extend(pair.tensors)
    for (option, was, now), tensors in tensors_on.items():
        before = None if was is None else old.curves[was]
        after = None if now is None else new.curves[now]
        if gap := widest_gap(before, after, words.unit(new if new.curves else old)):
            yield gap.size, f"{words.option(option)} is {gap.phrase}{_on(tensors, total)}"
