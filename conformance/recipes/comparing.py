"""What changed from one recipe to another, in its owner's terms."""

from collections import Counter
from collections.abc import Iterator

from optconform.reports import summary
from optconform.reports.recipe import StoredClip, StoredRecipe

from . import names, outlines, words
from .comparing_groups import GroupComparison, tensor_names
from .difference import WHOLE_UPDATE, RecipeDifference, distance, part_changes, same, went


def differences(old: StoredRecipe, new: StoredRecipe) -> list[RecipeDifference]:
    """Returns what changed: mistakes first, then the rest by size."""
    found = [
        *GroupComparison(old, new).differences(),
        *filter(None, [replacement(old, new)]),
        *_optimizers(old, new),
        *_loop(old, new),
        *_coverage(old, new),
    ]
    ranked = sorted(dict.fromkeys(found), key=lambda each: -(each.size or each.distance))
    return [*_mistakes(old, new), *ranked]


def replacement(old: StoredRecipe, new: StoredRecipe) -> RecipeDifference | None:
    """The difference in the optimizers' classes or chains. Their miniatures may show it to be harmless."""
    before, after = ([optimizer.name for optimizer in side.optimizers] for side in (old, new))
    if before == after:
        return None
    subject = "the optimizers" if len(before) + len(after) > 2 else "the optimizer"
    what = f"{subject} went from {summary.listed(before)} to {summary.listed(after)}"
    return RecipeDifference("optimizers", what, WHOLE_UPDATE, reshapes=True)


def _optimizers(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    for was, now in zip(old.optimizers, new.optimizers, strict=False):
        who = f"{now.name}: " if len(new.optimizers) > 1 else ""
        wrappers = part_changes(was.wrappers, now.wrappers, "the wrapper")
        for what in (*wrappers.replaced, *wrappers.edited, *wrappers.one_sided):
            yield RecipeDifference("optimizers", who + what, reshapes=True)
        if was.accumulation != now.accumulation:
            yield RecipeDifference(
                "loop",
                who + went("gradient accumulation", was.accumulation, now.accumulation),
                advice="If you did not change that number, check where the loop clears gradients and steps.",
                distance=distance(was.accumulation, now.accumulation),
            )
        elif was.averages != now.averages:
            verb = "now" if now.averages else "no longer"
            what = f"{who}the loss is {verb} divided by the {now.accumulation} accumulation steps"
            yield RecipeDifference("loop", what, distance=distance(1, now.accumulation))
        if was.period != now.period:
            what = f"{now.name} stepped {words.how_often(was)}, and now steps {words.how_often(now)}"
            yield RecipeDifference("loop", what, distance=distance(was.period, now.period))


def _loop(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    # Clips of different tensors are listed in the order in which the optimizers were built.
    by_tensors = [sorted(side.clips, key=lambda clip: sorted(clip.tensors)) for side in (old, new)]
    if not _clip_alike(old.clips, new.clips, new) and not _clip_alike(by_tensors[0], by_tensors[1], new):
        what = f"gradient clipping went from {words.clips(old.clips)} to {words.clips(new.clips)}"
        yield RecipeDifference("loop", what, distance=_clip_distance(old.clips, new.clips))
    if not same(old.gradient_factor, new.gradient_factor):
        what = went("the factor on gradients", old.gradient_factor, new.gradient_factor)
        yield RecipeDifference("loop", what, distance=distance(old.gradient_factor, new.gradient_factor))
    for subject, was, now in (
        ("loss scaling", old.loss_scaling, new.loss_scaling),
        ("weight averaging", old.averaging, new.averaging),
    ):
        changes = part_changes(was, now, subject)
        yield from (RecipeDifference("loop", what) for what in changes.replaced)
        yield from (RecipeDifference("loop", f"{subject}: {what}") for what in changes.edited)
        yield from (RecipeDifference("loop", f"{subject}: {what}", fails=False) for what in changes.one_sided)
    if (old.updates, old.epochs) != (new.updates, new.epochs):
        # With the same epochs, or the same updates, only the amount of data or the batch size has changed.
        is_kept = (old.epochs and old.epochs == new.epochs) or (old.updates and old.updates == new.updates)
        what = f"the run's length went from {words.length(old)} to {words.length(new)}"
        yield RecipeDifference("schedule", what, fails=not is_kept)


def _clip_distance(old: list[StoredClip], new: list[StoredClip]) -> float:
    if [clip.kind for clip in old] != [clip.kind for clip in new]:
        return 1.0
    return max(distance(was.limit, now.limit) for was, now in zip(old, new, strict=True)) or 1.0


def _clip_alike(old: list[StoredClip], new: list[StoredClip], new_recipe: StoredRecipe) -> bool:
    def settings(clip: StoredClip) -> list[object]:
        return [clip.kind, clip.limit, clip.order, clip.each_micro_batch]

    if not same(list(map(settings, old)), list(map(settings, new))):
        return False
    for was, now in zip(old, new, strict=True):
        before, after = set(names.unfold_all(was.tensors)), set(names.unfold_all(now.tensors))
        is_renamed = len(before) == len(after) and not before <= tensor_names(new_recipe)
        if before != after and not is_renamed:
            return False
    return True


def _mistakes(old: StoredRecipe, new: StoredRecipe) -> Iterator[RecipeDifference]:
    for trouble in _troubles_only_in(new, old):
        yield RecipeDifference("mistakes", f"now {trouble.what}", advice=trouble.advice)
    for trouble in _troubles_only_in(old, new):
        fails = trouble.kind != outlines.RULE_DIFFERS
        yield RecipeDifference("mistakes", f"it is no longer so that {trouble.what}", fails=fails)


def _troubles_only_in(recipe: StoredRecipe, other: StoredRecipe) -> Iterator[words.Trouble]:
    """They are matched by kind, so that a renaming is no change."""
    unmatched = Counter(trouble.kind for trouble in outlines.troubles(other))
    for trouble in outlines.troubles(recipe):
        if unmatched[trouble.kind]:
            unmatched[trouble.kind] -= 1
        elif trouble.kind != "left-out":  # which tensors are left out is compared with the groups
            yield trouble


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
