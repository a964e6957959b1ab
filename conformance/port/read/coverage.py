"""Sorts what a recipe has besides rules and schedules into what a port carries over and what it cannot."""

import re
from collections.abc import Iterator, Mapping

from optconform.adapters.recipe import Optimizer, Part, Recipe
from optconform.probing.roles import CLIPS, Binding
from optconform.reports.summary import count

from . import clipping
from .clipping import Clipping
from .series import GroupKey
from .values import as_typed

_BOOKKEEPING = {
    *("foreach", "fused", "capturable", "differentiable", "use_locking", "jit_compile", "verbose"),
    *("use_own_namescope_for_non_slot_vars", "mask_compatible_extra_args"),
    *("initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr", "step", "t", "count"),
}
"""Options that choose how a step executes, and a scheduler's notes."""
_MEASURED = {
    *("decoupled_weight_decay", "bias_correction_mu", "bias_correction_nu", "correct_bias"),
    *("gradient_accumulation_steps", "use_ema", "ema_momentum", "ema_overwrite_frequency", *CLIPS),
}
"""Options whose effect the recipe's steps, or its loop, show."""
_LABEL = re.compile(
    r"name|^(group|layer|depth)(_id|_index|_idx)?$|^(lr|wd|weight_decay)_(scale|mult\w*|factor)$"
)
"""What people note in a group for their own loop to read. What the loop makes of it is in the schedule."""
_MISTAKES = {
    "state-discarded": "an optimizer state that the loop drops at each step",
    "updates-discarded": "updated parameters that the loop drops",
    "stale-tensors": "an optimizer that holds tensors which are not the model's",
    "never-cleared": "gradients that are never cleared",
    "inherited-gradients": "gradients that another optimizer's loss leaves behind",
    "scheduler-first": "a scheduler that is stepped before the optimizer",
    "clipped-while-scaled": "clipping of gradients that are still scaled",
    "scheduler-never-stepped": "a scheduler that was not seen to step",
    "optimizer-never-stepped": "an optimizer that was not seen to step",
}


def carried_clipping(recipe: Recipe, trained: set[int]) -> Clipping | None:
    """The recipe's clipping, if it has just one that a port can apply."""
    distinct = {(clip.kind, clip.limit, clip.order) for clip in recipe.loop.clips}
    if len(distinct) != 1:
        return None
    (kind, limit, order), clips = distinct.pop(), recipe.loop.clips
    covered = {index for clip in clips for index in clip.tensors or trained}
    is_joint = kind != "global-norm" or len({tuple(clip.tensors) for clip in clips}) == 1
    is_usual = order == "2" and not any(clip.each_micro_batch for clip in clips)
    if kind in clipping.KINDS and is_usual and covered >= trained and is_joint:
        return Clipping(kind, as_typed(limit))
    return None


def of_loop(recipe: Recipe, carried: Clipping | None, group_keys: Mapping[int, GroupKey]) -> Iterator[str]:
    """Each part of the loop that a port lacks, as a phrase."""
    loop, optimizers = recipe.loop, recipe.optimizers
    if loop.clips and not carried:
        for clip in loop.clips:
            where = f" on {len(clip.tensors)} of the tensors" if clip.tensors else ""
            limit = f" (by {clip.kind} of order {clip.order}, to {clip.limit:g})" if clip.limit else ""
            when = ", after each batch that is accumulated" if clip.each_micro_batch else ""
            yield f"gradient clipping{limit}{where}{when}"
    if idle := [
        recipe.tensors[index].name for index in group_keys if not recipe.tensors[index].gets_gradient
    ]:
        yield f"that tensors such as {idle[0]} get no gradient, and so are passed over"
    left_out = [
        t.name
        for index, t in enumerate(recipe.tensors)
        if t.trainable and t.gets_gradient and index not in group_keys
    ]
    if carried and carried.kind == "global-norm" and left_out and not loop.clips[0].tensors:
        yield f"the part that tensors in no optimizer, such as {left_out[0]}, may have in the clipped norm"
    if loop.leftover_batches:
        batches = f"{loop.leftover_batches} of an update's {optimizers[0].accumulation} batches"
        length = f", having {loop.steps_per_epoch:,} updates in all" if loop.steps_per_epoch else ""
        yield f"an epoch that ends with only {batches} left{length}"
    if loop.gradient_factor != 1:
        yield f"the factor of {loop.gradient_factor:g} on the gradients"
    if loop.loss_scaling:
        yield f"loss scaling by {_described(loop.loss_scaling)}"
    yield from (f"the average of the weights by {_described(part)}" for part in loop.averaging)
    yield from (_MISTAKES.get(each.kind, each.kind) for each in recipe.mistakes if each.kind != "left-out")
    if len({(each.accumulation, each.averages, each.period) for each in optimizers}) > 1:
        # `compare` takes equal phrases for equal behaviour, so the phrase holds the numbers.
        intervals = "; ".join(map(_interval, optimizers))
        yield f"the different intervals at which the optimizers step ({intervals})"
    if not all(each.shares_backward for each in optimizers[1:]):
        yield "the separate loss of each optimizer"
    held = [index for each in optimizers for group in each.groups for index in group.tensors]
    if len(set(held)) < len(held):
        yield "a second update of tensors that are in several groups"


def of_optimizer(optimizer: Optimizer, binding: Binding | None) -> Iterator[str]:
    """Whatever is switched on and is no part of the rule."""
    yield from (_described(part) for part in optimizer.wrappers if not _only_accumulates(part, optimizer))
    used = {"lr", *_BOOKKEEPING, *_MEASURED, *(binding.names.values() if binding else ())}
    for group in optimizer.groups:
        for name, value in group.options.items():
            if value and name not in used and not _LABEL.search(name):
                yield f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"


def _interval(optimizer: Optimizer) -> str:
    interval = f"once in {count(optimizer.period, 'step')}"
    if optimizer.accumulation == 1:
        return interval
    return f"{interval}, on the {'mean' if optimizer.averages else 'sum'} of {optimizer.accumulation} batches"


def _only_accumulates(wrapper: Part, optimizer: Optimizer) -> bool:
    usual = {"every_k_schedule": optimizer.accumulation, "should_skip_update_fn": None}
    return usual.items() <= wrapper.arguments.items()


def _described(part: Part) -> str:
    arguments = ", ".join(f"{name}={value}" for name, value in part.arguments.items())
    return f"{part.name}({arguments})" if arguments else part.name
