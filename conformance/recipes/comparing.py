"""What changed from one recipe to another, in its owner's terms."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optconform.adapters.recipe import CODE
from optconform.reports import summary
from optconform.reports.recipe import StoredOptimizer, StoredPart, StoredRecipe, StoredTensors

from . import names, outlines, words
from .curves import TOLERANCE, percent, widest_gap

_WHOLE = 1.0
_MOST_APART = 3
"""If an option changed in more ways than this, as layer-wise rates do, they are told as one."""


@dataclass(frozen=True)
class RecipeDifference:
    """One thing that is not as it was."""

    part: str
    """`parameters`, `optimizers`, `groups`, `schedule`, `loop`, `mistakes` or `coverage`."""
    what: str
    size: float = 0.0
    """As a share of the update, where the change itself gives it."""
    fails: bool = True
    """Otherwise it is only a notice: training is the same."""
    advice: str = ""
    reshapes: bool = False
    """Whether the miniatures are no longer the same, so that their findings cannot be compared."""


@dataclass(frozen=True)
class _Treatment:
    """What happens to one tensor."""

    row: StoredTensors
    state: str
    """`trained`, `frozen` or `left out of the optimizer`."""
    optimizer: int = -1
    group: int = -1


def differences(old: StoredRecipe, new: StoredRecipe) -> list[RecipeDifference]:
    """Mistakes first, then the rest by size."""
    found = [
        *_Tensors(old, new).differences(),
        *_optimizers(old, new),
        *_loop(old, new),
        *_coverage(old, new),
    ]
    return [*_mistakes(old, new), *sorted(dict.fromkeys(found), key=lambda difference: -difference.size)]


def same(old: Any, new: Any) -> bool:
    """None, 0 and False all mean "off", and releases swap them freely."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, int | float) and isinstance(new, int | float):
        both_whole = isinstance(old, int) and isinstance(new, int)
        return old == new if both_whole else math.isclose(old, new, rel_tol=TOLERANCE / 4)
    return bool(old == new or (not old and not new))


def _went(subject: str, old: Any, new: Any) -> str:
    return f"{subject} went from {words.value(old)} to {words.value(new)}"


def _relative(old: Any, new: Any) -> float:
    if isinstance(old, int | float) and isinstance(new, int | float):
        return abs(new - old) / abs(old) if old else _WHOLE
    return 0.0


class _Tensors:
    """Compares tensor by tensor, so that reordering or splitting groups is no change."""

    def __init__(self, old: StoredRecipe, new: StoredRecipe) -> None:
        self.old, self.new = old, new
        self.then, self.now = _treatments(old), _treatments(new)

    def differences(self) -> Iterator[RecipeDifference]:
        yield from self._renamed_or_replaced()
        both = [name for name in self.now if name in self.then]
        for (was, now), own in self._by(both, lambda t: t.state):
            yield RecipeDifference(
                "groups", f"{names.described(own)} went from {was} to {now}", _WHOLE, reshapes=True
            )
        for (was, now), own in self._by(both, lambda t: t.row.dtype):
            yield RecipeDifference(
                "parameters", f"the dtype went from {was} to {now} on {names.described(own)}"
            )
        resized = [name for name in both if self.then[name].row.shape != self.now[name].row.shape]
        if resized:
            ranks = any(len(self.then[name].row.shape) != len(self.now[name].row.shape) for name in resized)
            what = f"the shape changed of {names.described(resized)}"
            yield RecipeDifference("parameters", what, fails=ranks, reshapes=ranks)
        trained = [name for name in both if self.then[name].state == self.now[name].state == "trained"]
        for (was, now), own in self._by(trained, lambda t: t.optimizer):
            owners = self._called(self.old, was), self._called(self.new, now)
            what = f"{names.described(own)} moved from {owners[0]} to {owners[1]}"
            yield RecipeDifference("groups", what, _WHOLE, reshapes=True)
        stayed = [name for name in trained if self.then[name].optimizer == self.now[name].optimizer]
        for index, own in summary.grouped(stayed, lambda name: self.now[name].optimizer).items():
            yield from self._within(index, own)

    def _by(self, some: Sequence[str], aspect: Any) -> Iterator[tuple[tuple[Any, Any], list[str]]]:
        pairs = summary.grouped(some, lambda name: (aspect(self.then[name]), aspect(self.now[name])))
        return ((pair, own) for pair, own in pairs.items() if pair[0] != pair[1])

    def _called(self, recipe: StoredRecipe, index: int) -> str:
        name = recipe.optimizers[index].name
        return name if [each.name for each in recipe.optimizers].count(name) == 1 else f"{name} {index + 1}"

    def _renamed_or_replaced(self) -> Iterator[RecipeDifference]:
        gone = [name for name in self.then if name not in self.now]
        added = [name for name in self.now if name not in self.then]

        def kinds(side: Mapping[str, _Treatment], some: Sequence[str]) -> list[tuple[Any, ...]]:
            return [
                (t.state, t.optimizer, t.group, t.row.dtype, *t.row.shape)
                for t in map(side.__getitem__, some)
            ]

        if gone and Counter(kinds(self.then, gone)) == Counter(kinds(self.now, added)):
            what = f"{names.described(gone, 2)} now go by other names, such as `{added[0]}`"
            yield RecipeDifference("parameters", what, fails=False)
            before = [name for _, name in sorted(zip(kinds(self.then, gone), gone, strict=True))]
            after = [name for _, name in sorted(zip(kinds(self.now, added), added, strict=True))]
            self.then |= {now: self.then[was] for was, now in zip(before, after, strict=True)}
            return
        if gone:
            yield RecipeDifference(
                "parameters", f"the model no longer has {names.described(gone)}", reshapes=True
            )
        for state, own in summary.grouped(added, lambda name: self.now[name].state).items():
            yield RecipeDifference(
                "parameters", f"the model now has {names.described(own)}, {state}", reshapes=True
            )

    def _within(self, index: int, tensors: Sequence[str]) -> Iterator[RecipeDifference]:
        """The options and curves of the tensors that one optimizer holds on both sides."""
        old, new = self.old.optimizers[index], self.new.optimizers[index]
        pairs = summary.grouped(tensors, lambda name: (self.then[name].group, self.now[name].group))
        empty = [[i for i, group in enumerate(side.groups) if not group.tensors] for side in (old, new)]
        if len(old.groups) == len(new.groups):
            pairs |= {(i, i): [] for i in set(empty[0]) & set(empty[1])}
        elif len(empty[0]) != len(empty[1]):
            yield RecipeDifference(
                "groups", _went(f"the number of {new.name}'s empty groups", *map(len, empty))
            )
        moves: dict[str, dict[tuple[str, str], tuple[Any, Any, list[str]]]] = {}
        curves: dict[tuple[str, int | None, int | None], list[str]] = {}
        for (was, now), own in pairs.items():
            before, after = old.groups[was], new.groups[now]
            then, present = {**old.options, **before.options}, {**new.options, **after.options}
            for option in dict.fromkeys([*present, *then]):
                a, b = then.get(option), present.get(option)
                # An option that only one release or class has is covered by the rule's own measurements.
                is_shared = (option in then and option in present) or (
                    old.name == new.name and not self._upgraded()
                )
                if is_shared and not same(a, b):
                    moves.setdefault(option, {}).setdefault((repr(a), repr(b)), (a, b, []))[2].extend(own)
            for option in {**before.curves, **after.curves}:
                curves.setdefault((option, before.curves.get(option), after.curves.get(option)), []).extend(
                    own
                )
        who = f"{self._called(self.new, index)}: " if len(self.new.optimizers) > 1 else ""
        for option, ways in moves.items():
            is_scheduled = any(option in group.curves for group in new.groups)
            subject = "the peak learning rate" if option == "lr" and is_scheduled else words.option(option)
            for difference in _moved(option, subject, list(ways.values()), len(tensors)):
                yield replace(difference, what=who + difference.what)
        for difference in _schedule(old, new, curves, len(tensors)):
            yield replace(difference, what=who + difference.what)

    def _upgraded(self) -> bool:
        return bool(summary.moves(self.old.versions, self.new.versions))


def _treatments(recipe: StoredRecipe) -> dict[str, _Treatment]:
    places: list[tuple[Sequence[StoredTensors], str, int, int]] = [
        (group.tensors, "trained", index, number)
        for index, optimizer in enumerate(recipe.optimizers)
        for number, group in enumerate(optimizer.groups)
    ]
    places += [(recipe.frozen, "frozen", -1, -1), (recipe.left_out, "left out of the optimizer", -1, -1)]
    found: dict[str, _Treatment] = {}
    for rows, *place in places:
        for row in rows:
            for name in names.unfold(row.names):
                while name in found:  # a second optimizer holds it too
                    name += " (again)"
                found[name] = _Treatment(row, *place)  # type: ignore[arg-type]
    return found


def _on(tensors: Sequence[str], total: int) -> str:
    if len(tensors) == total:
        return ""
    return f" on {names.described(tensors)}" if tensors else " in a group that has no tensors"


def _moved(
    option: str, subject: str, ways: list[tuple[Any, Any, list[str]]], total: int
) -> Iterator[RecipeDifference]:
    is_label = "name" in option and all(isinstance(a or b, str) for a, b, _ in ways)
    many = len(ways) > _MOST_APART
    for old, new, tensors in [max(ways, key=lambda way: _relative(*way[:2]))] if many else ways:
        what = _went(subject, old, new) + _on(tensors, total)
        if many:
            what = f"{subject} changed on {sum(len(way[2]) for way in ways):,} tensors. Most of all, {what}"
        size = _relative(old, new) if option == "lr" and tensors else 0.0
        yield RecipeDifference("groups", what, size, fails=not is_label, reshapes=not is_label)


def _schedule(
    old: StoredOptimizer,
    new: StoredOptimizer,
    curves: Mapping[tuple[str, int | None, int | None], list[str]],
    total: int,
) -> Iterator[RecipeDifference]:
    edits, others = _parts(old.schedule, new.schedule, "the schedule")
    effects: list[tuple[float, str]] = []
    if old.advances != new.advances and old.schedule and new.schedule:
        paces = (words.ADVANCES.get(side.advances, side.advances) for side in (old, new))
        edits.append("the schedule advanced {}, and now {}".format(*paces))
    if words.unit(old) == words.unit(new) or not old.curves or not new.curves:
        for (option, was, now), tensors in curves.items():
            before, after = (None if i is None else side.curves[i] for side, i in ((old, was), (new, now)))
            if gap := widest_gap(before, after):
                size, a, b, when = gap
                unit = words.unit(new if new.curves else old)
                shares = f"{percent(b, a)} of its peak, not {percent(a, b)}"
                said = f"{words.option(option)} is {shares}, {when.replace('{}', unit)}"
                effects.append((size, said + _on(tensors, total)))
    elif not edits:
        edits.append(f"the schedule went by {words.unit(old)}, and now goes by {words.unit(new)}")
    size, effect = max(effects, default=(0.0, ""))
    # Where the curves cannot vouch for a schedule, any change to what it is made of counts.
    if edits or effect or (others and (old.follows_metric or new.follows_metric)):
        changes = edits or others
        what = "; ".join(filter(None, [summary.listed(changes) if changes else "", effect]))
        if not changes and new.schedule:
            what = f"under {summary.listed(dict.fromkeys(part.name for part in new.schedule))}, {what}"
        yield RecipeDifference("schedule", what, size, reshapes=True)
    elif others:
        yield RecipeDifference(
            "schedule", f"{summary.listed(others)}, with the same learning rates", fails=False
        )


def _parts(old: Sequence[StoredPart], new: Sequence[StoredPart], whole: str) -> tuple[list[str], list[str]]:
    """The arguments whose values changed, and the other ways in which two lists of parts differ."""
    if [part.name for part in old] != [part.name for part in new]:
        return [], [f"{whole} went from {words.parts(old)} to {words.parts(new)}"]
    edits, others = [], []
    for was, now in zip(old, new, strict=True):
        for name in dict.fromkeys([*now.arguments, *was.arguments]):
            a, b = was.arguments.get(name), now.arguments.get(name)
            if same(a, b) or (name == "decay" and _relative(a, b) and _relative(a, b) < TOLERANCE):
                continue
            if name == CODE and a and b:
                edits.append("the code that sets the learning rate changed")
            elif name in was.arguments and name in now.arguments:
                edits.append(_went(f"{now.name}'s `{name}`", a, b))
            else:
                others.append(
                    f"{now.name} {'now has' if name in now.arguments else 'no longer has'} `{name}`"
                )
    return edits, others


def _optimizers(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    before, after = ([optimizer.name for optimizer in side.optimizers] for side in (old, new))
    if before != after:
        subject = "the optimizers" if len(before) + len(after) > 2 else "the optimizer"
        what = f"{subject} went from {summary.listed(before)} to {summary.listed(after)}"
        yield RecipeDifference("optimizers", what, _WHOLE, reshapes=True)
    for was, now in zip(old.optimizers, new.optimizers, strict=False):
        who = f"{now.name}: " if len(after) > 1 else ""
        edits, others = _parts(was.wrappers, now.wrappers, "the wrapper")
        for what in edits + others:
            yield RecipeDifference("optimizers", who + what, reshapes=True)
        if was.accumulation != now.accumulation:
            yield RecipeDifference(
                "loop", who + _went("gradient accumulation", was.accumulation, now.accumulation)
            )
        elif was.averages != now.averages:
            verb = "now" if now.averages else "no longer"
            yield RecipeDifference(
                "loop", f"{who}the loss is {verb} divided by the {now.accumulation} accumulation steps"
            )
        if was.period != now.period:
            yield RecipeDifference(
                "loop", f"{now.name} stepped in one update of {was.period}, and now in one of {now.period}"
            )


def _loop(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    def gist(recipe: StoredRecipe) -> list[Any]:
        counts = [sum(len(names.unfold(pattern)) for pattern in clip.tensors) for clip in recipe.clips]
        return [
            [c.kind, c.limit, c.order, c.each_micro_batch, n]
            for c, n in zip(recipe.clips, counts, strict=True)
        ]

    if not same(gist(old), gist(new)):
        yield RecipeDifference(
            "loop", f"gradient clipping went from {words.clips(old.clips)} to {words.clips(new.clips)}"
        )
    if not same(old.gradient_factor, new.gradient_factor):
        yield RecipeDifference(
            "loop", _went("the factor on gradients", old.gradient_factor, new.gradient_factor)
        )
    for whole, was, now in (
        ("loss scaling", old.loss_scaling, new.loss_scaling),
        ("weight averaging", old.averaging, new.averaging),
    ):
        edits, others = _parts(was, now, whole)
        for what in edits + others:
            is_whole = [part.name for part in was] != [part.name for part in now]
            yield RecipeDifference(
                "loop", what if is_whole else f"{whole}: {what}", fails=is_whole or what in edits
            )
    if (old.updates, old.epochs) != (new.updates, new.epochs):
        # With the same epochs, or the same updates, only the amount of data or the batch size has changed.
        is_kept = (old.epochs and old.epochs == new.epochs) or (old.updates and old.updates == new.updates)
        what = f"the run's length went from {words.length(old)} to {words.length(new)}"
        yield RecipeDifference("schedule", what, fails=not is_kept)


def _mistakes(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    def keyed(recipe: StoredRecipe) -> dict[tuple[str, int], tuple[str, str]]:
        """Which tensors are left out is compared with the groups."""
        kinds = [found.kind for found in recipe.mistakes]
        kinds += ["differs" for optimizer in recipe.optimizers if optimizer.first_updates == "differs"]
        keys = [(kind, kinds[:index].count(kind)) for index, kind in enumerate(kinds)]
        return {
            k: said for k, said in zip(keys, outlines.troubles(recipe), strict=True) if k[0] != "left-out"
        }

    then, now = keyed(old), keyed(new)
    for key in (key for key in now if key not in then):
        yield RecipeDifference("mistakes", f"now {now[key][0]}", advice=now[key][1])
    for key in (key for key in then if key not in now):
        yield RecipeDifference(
            "mistakes", f"it is no longer so that {then[key][0]}", fails=key[0] != "differs"
        )


def _coverage(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    then, now = outlines.not_checked(old), outlines.not_checked(new)
    added = [phrase for phrase in now if phrase not in then]
    gone = [phrase for phrase in then if phrase not in now]
    for phrase in added:
        yield RecipeDifference("coverage", f"there is a new part, which is not checked: {phrase}")
    for phrase in gone:
        if phrase in old.later_phases:
            yield RecipeDifference("coverage", f"a later phase was edited or removed. It was: {phrase}")
        else:
            yield RecipeDifference(
                "coverage", f"this is no longer listed as not checked: {phrase}", fails=False
            )
