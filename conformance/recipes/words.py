"""The parts of a recipe in the words of the person who wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optconform.adapters.recipe import CODE
from optconform.reports import summary
from optconform.reports.recipe import StoredClip, StoredMistake, StoredOptimizer, StoredPart, StoredRecipe

from . import names

_OPTIONS = {"lr": "the learning rate", "weight_decay": "weight decay", "momentum": "momentum"}
_PACES = {
    "update": "each update",
    "micro-batch": "each micro-batch",
    "epoch": "each epoch",
    "never": "never",
}
_CLIPS = {
    "global-norm": "a global {norm} of {limit}",
    "tensor-norm": "a {norm} of {limit} for each tensor",
    "value": "±{limit} by value",
    "other": "in a way of its own",
}
_MISTAKES = {
    "left-out": (
        "no optimizer holds {tensors}, which can be trained",
        "Add them to an optimizer, or set `requires_grad=False` if they are meant to stay as they are.",
    ),
    "stale-tensors": (
        "{subject} holds tensors that are no longer the model's: {tensors}",
        "Build the optimizer after the model's layers have been replaced, copied or loaded.",
    ),
    "never-cleared": (
        "gradients are never cleared, so each update of {subject} also gets all the earlier ones",
        "Call `zero_grad()` once for each update.",
    ),
    "cleared-early": (
        "gradients are cleared between the backward pass and the step of {subject}, so nothing trains",
        "Call `zero_grad()` before the backward pass, or after the step.",
    ),
    "inherited-gradients": (
        "{subject} also steps on the gradients that another optimizer's loss left on its tensors",
        "Call its `zero_grad()` just before its own backward pass.",
    ),
    "left-in-eval": (
        "{subject} stays in eval mode after its first evaluation: the loop never calls `train()`",
        "Call `train()` on it after each evaluation.",
    ),
    "eval-mode": (
        "{subject} is trained in eval mode, so its dropout is off and its batch statistics stand still",
        "Call `train()` on it after loading or evaluating it.",
    ),
    "scheduler-first": (
        "the scheduler {subject} is stepped before the optimizer, so its first learning rate is skipped",
        "Step the scheduler after the optimizer.",
    ),
    "clipped-while-scaled": (
        "gradients are clipped before they are unscaled, which divides the limit by the loss scale",
        "Call `scaler.unscale_(optimizer)` before clipping.",
    ),
    "scheduler-never-stepped": (
        "the scheduler {subject} is never stepped, so the learning rate stays at its first value",
        "Call its `step()` after each update or epoch.",
    ),
    "state-discarded": (
        "the state that {subject} returns is dropped, so its moments and schedule restart at every step",
        "Pass the returned state to the next step.",
    ),
    "updates-discarded": (
        "the parameters that {subject} has updated are dropped, so the model never changes",
        "Pass the updated parameters to the next step.",
    ),
    "optimizer-never-stepped": (
        "{subject} took no step in the updates that were watched",
        "Call its `step()`, unless it is meant to start later.",
    ),
}


@dataclass(frozen=True)
class Trouble:
    """Something that is wrong with a recipe."""

    kind: str
    what: str
    advice: str


def option(name: str) -> str:
    return _OPTIONS.get(name, f"`{name}`")


def value(thing: Any) -> str:
    if isinstance(thing, list):
        return "[" + ", ".join(str(item) if type(item) is int else value(item) for item in thing) + "]"
    if type(thing) is int:
        return f"{thing:,}"
    return f"{thing:.7g}".replace("e-0", "e-") if isinstance(thing, float) else repr(thing)


def settings(options: Mapping[str, Any]) -> str:
    """As they would be typed."""
    return ", ".join(f"{name}={each if type(each) is int else value(each)}" for name, each in options.items())


def parts(some: Sequence[StoredPart]) -> str:
    return summary.listed(map(_part, some)) if some else "none"


def _part(part: StoredPart) -> str:
    given = {name: each for name, each in part.arguments.items() if each is not None and name != CODE}
    return f"{part.name}({settings(given)})" if given else part.name


def clips(some: Sequence[StoredClip]) -> str:
    return summary.listed(map(_clip, some)) if some else "none"


def _clip(clip: StoredClip) -> str:
    norm = "norm" if clip.order == "2" else f"{clip.order}-norm"
    text = _CLIPS.get(clip.kind, clip.kind).format(norm=norm, limit=value(clip.limit))
    if clip.each_micro_batch:
        text += " after each micro-batch"
    return f"{text} on {_tensors(clip.tensors)}" if clip.tensors else text


def _tensors(patterns: Sequence[str]) -> str:
    return names.described(names.unfold_all(patterns))


def mistake(found: StoredMistake) -> Trouble:
    template, advice = _MISTAKES.get(found.kind, (found.kind, ""))
    tensors = _tensors(found.tensors) if found.tensors else ""
    return Trouble(found.kind, template.format(subject=found.subject, tensors=tensors), advice)


def length(recipe: StoredRecipe) -> str:
    updates = f"{recipe.updates:,} updates"
    if recipe.epochs:
        return f"{recipe.epochs:,} epochs" + (f" ({updates})" if recipe.updates else "")
    return updates if recipe.updates else "not stated"


def pace(optimizer: StoredOptimizer) -> str:
    """How often its schedule advances."""
    return _PACES.get(optimizer.advances, optimizer.advances)


def how_often(optimizer: StoredOptimizer) -> str:
    """How often it steps, beside the optimizer that steps most."""
    return f"once every {optimizer.period} updates" if optimizer.period > 1 else "in every update"


def unit(optimizer: StoredOptimizer) -> str:
    return "epoch" if optimizer.advances == "epoch" else "step"
