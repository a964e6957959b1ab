"""The `compare` command as a Python call: why do two recipes not train alike?"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from optconform import output
from optconform.adapters.recipe import Horizon
from optconform.errors import BadInput, CannotMeasure
from optconform.recipes import command
from optconform.reference.traits import TRAITS
from optconform.reports import comparing
from optconform.reports.comparing import Compared
from optconform.reports.porting import Series
from optconform.running.settings import Settings
from optconform.running.workers import Failed

from . import destination_worker, files, prove
from .explain import pairing, summary
from .explain.differences import SetupPair, title_of
from .explain.effects import NetworkTrainer
from .prove import Candidate
from .read import recipes, sources
from .read.original import Original
from .read.rules import NoRule
from .read.sources import Source
from .read.values import Value
from .request import check_length, label_of
from .write.destinations import DESTINATIONS

_SETTLED = 0.01
"""A schedule that stays within this share of its peak of its last value has settled."""
_SHORTEST = 200


@dataclass(frozen=True)
class ReadRecipe:
    """One of the two recipes."""

    target: str
    original: Original
    stated: int
    """The length of its run; 0 if nothing says."""
    versions: dict[str, str]

    @property
    def has_length(self) -> bool:
        """False if it would do the same at any step."""
        return bool(self.stated) or any(each.schedule.curves for each in self.original.recipe.optimizers)


def compare(
    first: str,
    second: str,
    steps: int | None = None,
    *,
    steps_per_epoch: int | None = None,
    out: Path = Path("optconform-out"),
    settings: Settings | None = None,
) -> Compared:
    """Compares two scripts, functions or built-in optimizers, and writes `report.html` to `out`."""
    settings = settings or Settings()
    check_length(steps, steps_per_epoch)
    for target in (first, second):
        sources.check_target(target)
    output.prepare(out)
    targets, length = (first, second), Horizon(steps or 0, steps_per_epoch or 0)
    if bool(files.code_of(first)) != bool(files.code_of(second)):
        compared = _with_port(targets, length, settings)
    else:
        compared = _side_by_side(targets, length, settings)
    output.publish(out, {files.REPORT: comparing.render(compared).encode()})
    compared.out = str(out)
    return compared


def read_side(target: str, source: Source, length: Horizon, usual: int = 0) -> ReadRecipe:
    """One recipe over its own run. `usual` is the length for one that states none."""
    if any(optimizer.schedule.follows_metric for optimizer in source.recipe.optimizers):
        raise BadInput(
            f"{label_of(target)}: The schedule follows a metric, so its learning rates are unknown."
        )
    try:
        epoch = sources.epoch_length(source.recipe, length.steps_per_epoch)
        stated = length.steps or sources.stated_length(source.recipe, epoch)
        steps = stated or usual or sources.followed_length(source.recipe, epoch)
        return ReadRecipe(target, recipes.read(source, steps, epoch), stated, source.versions)
    except (NoRule, Failed) as error:
        raise CannotMeasure(f"Could not compare {label_of(target)}: {error}") from None
    except BadInput as error:
        raise BadInput(f"{label_of(target)}: {error}") from None


def _side_by_side(targets: Sequence[str], length: Horizon, settings: Settings) -> Compared:
    sides = []
    for target in targets:  # one at a time, so that a script never sees the files of the other
        with sources.opened(target, settings, length.steps, length.steps_per_epoch) as source:
            sides.append(read_side(target, source, length))
    return compare_sides(*sides)


def _labels(targets: Sequence[str]) -> list[str]:
    """Two files of one name keep their folders."""
    labels = [label_of(target) for target in targets]
    return list(targets) if labels[0] == labels[1] and not command.is_script(targets[0]) else labels


def _with_default_lr(original: Original, other: Original) -> Original:
    """A built-in optimizer with no default learning rate takes that of the other side."""
    if not original.defaults or "lr" in original.defaults:
        return original
    (only,) = filter(None, set(original.treatments))
    treatment = replace(only, values={**only.values, "lr": Value(other.top("lr").peak)})
    return replace(original, treatments=[treatment] * len(original.treatments))


def compare_sides(one: ReadRecipe, other: ReadRecipe) -> Compared:
    """The comparison of two recipes that have been read."""
    first = _with_default_lr(one.original, other.original)
    second = _with_default_lr(other.original, first)
    targets, stated = (one.target, other.target), (one.stated, other.stated)
    length = min((side.original.steps for side in (one, other) if side.has_length), default=first.steps)
    names = _labels(targets)
    compared = Compared(names[0], names[1], length, {**one.versions, **other.versions})

    paired = pairing.pair(first, second)
    ours, theirs = pairing.setups(paired, first, second)
    # Where one side clips in a way that cannot be simulated, clipping is listed, and not measured.
    unlike_clipping = any(each.recipe.loop.clips and not each.clipping for each in (first, second))
    if unlike_clipping:
        ours, theirs = replace(ours, clipping=None), replace(theirs, clipping=None)
    both = SetupPair(paired.tensors, ours, theirs, length)
    shown = length if any(stated) else _eventful_length(length, first, second)
    if differences := list(both.differences()):
        trainer = NetworkTrainer(paired.tensors, both.pairs, shown)
        compared.explanation = trainer.explain(ours, differences, theirs if len(differences) > 1 else None)
    if all(stated) and stated[0] != stated[1]:
        compared.unmeasured.append(f"A runs for {stated[0]:,} steps, and B for {stated[1]:,}.")
    for name, own, opposite, target in (("A", first, second, targets[0]), ("B", second, first, targets[1])):
        compared.unmeasured += [f"Only {name} has {part}." for part in own.lost if part not in opposite.lost]
        compared.doubts += [f"{name}: {doubt}" for doubt in own.doubts]
        if unlike_clipping and own.clipping:
            compared.notes.append(f"{name}: Just before each update, {own.clipping}.")
        compared.notes += [f"{name}: {note}" for note in _notes(own, target)]
    if paired.doubt:
        compared.doubts.append(paired.doubt)
    compared.harmless = list(dict.fromkeys(_harmless(both, first, second)))
    compared.schedules = _schedules({"A": first, "B": second}, shown)
    return compared


def _notes(original: Original, target: str) -> Iterator[str]:
    if original.defaults:
        yield f"It has its default options, at a learning rate of {original.top('lr').peak:g}."
        return
    if original.top("lr").curve and (said := summary.assumption(original, command.is_script(target))):
        yield said
    if original.recipe.stand_in:
        yield "It was read on a stand-in model, so your own layer names were not checked."


def _harmless(both: SetupPair, first: Original, second: Original) -> Iterator[str]:
    """The traits on which the two rules may differ, but with no effect on these recipes."""
    for trait in TRAITS:
        answers = [
            {each.get(trait) for optimizer in side.optimizers for each in optimizer.method.fitting} - {None}
            for side in (first, second)
        ]
        agree = all(a.rule.answers.get(trait) == b.rule.answers.get(trait) for a, b in both.alike)
        is_open = all(answers) and len(answers[0] | answers[1]) > 1 and not trait.startswith("zero-")
        if both.alike and agree and is_open:
            yield f"{title_of(trait)}: its variants take the same steps here."


def _eventful_length(steps: int, *originals: Original) -> int:
    """For a run with no stated end: somewhat past the step at which both schedules have settled."""
    last = 0
    for original in originals:
        rates = original.top("lr")(np.arange(steps))
        unsettled = np.flatnonzero(np.abs(rates - rates[-1]) > _SETTLED * rates.max())
        last = max(last, int(unsettled.max(initial=0)))
    return min(steps, max(int(last * 1.25), _SHORTEST) if last else sources.WITHOUT_SCHEDULE)


def _schedules(sides: dict[str, Original], steps: int) -> dict[str, list[Series]]:
    """The learning rate of each side's fastest group, and any other option that changes."""
    treatments = [each for side in sides.values() for each in dict.fromkeys(side.treatments) if each]
    changing = [role for each in treatments for role, value in each.values.items() if value.curve]
    return {
        role: [summary.line(name, side.top(role), steps) for name, side in sides.items()]
        for role in dict.fromkeys(["lr", *changing])
    }


def _with_port(targets: Sequence[str], length: Horizon, settings: Settings) -> Compared:
    """Compares a recipe with a `ported.py` by the proof, since a port's function wants the recipe's model."""
    port, recipe = targets if files.code_of(targets[0]) else targets[::-1]
    code, function = files.code_of(port), port.rpartition(":")[2]
    imported, defined = files.contents_of(code)
    to = next((name for name in DESTINATIONS if name in imported), None)
    if not to or function not in defined:
        return _side_by_side(targets, length, settings)  # which says what is wrong with it
    with (
        destination_worker.opened(to, settings) as worker,
        sources.opened(recipe, settings, length.steps, length.steps_per_epoch) as source,
    ):
        side = read_side(recipe, source, length, files.steps_of(code))
        try:
            outcome = prove.prove(Candidate(code, function, beside=""), side.original, worker)
        except Failed as failure:
            raise CannotMeasure(f"Could not compare {label_of(port)}: {failure}") from None
    original = side.original
    if outcome.failures and "group_of" not in defined:
        # With no groups it takes any model, and can be read like any other function to say what differs.
        with contextlib.suppress(BadInput, CannotMeasure):
            with sources.opened(port, settings, original.steps, None) as source:
                read = read_side(port, source, Horizon(original.steps))
            compared = compare_sides(side, read) if recipe == targets[0] else compare_sides(read, side)
            if compared.differences:
                return compared
    name, other = ("A", "B") if recipe == targets[0] else ("B", "A")
    labels = _labels(targets)
    compared = Compared(labels[0], labels[1], original.steps, side.versions)
    compared.unmeasured = [*outcome.failures, *(f"Only {name} has {part}." for part in original.lost)]
    compared.doubts = [f"{name}: {doubt}" for doubt in original.doubts]
    compared.notes = [f"{name}: {note}" for note in _notes(original, recipe)]
    compared.notes.append(f"{other}: It is a port, so it was trained on a twin of {name}'s model.")
    compared.schedules = _schedules({name if outcome.failures else "A and B": original}, original.steps)
    return compared
