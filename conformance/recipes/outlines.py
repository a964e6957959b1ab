"""A recipe as the table that `run` prints and the report shows, and its mistakes as concerns."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from optconform.adapters.watch.session import UPDATES
from optconform.reports import summary
from optconform.reports.changes import Cause, Change
from optconform.reports.findings import RECIPE, Case, Finding
from optconform.reports.model import Results
from optconform.reports.outline import Outline, RateCurve
from optconform.reports.recipe import StoredGroup, StoredOptimizer, StoredRecipe, StoredTensors

from . import names, words

STAND_IN = "your own layers' names, because the factory was given a stand-in model. Let it build your model"
RULE_DIFFERS = "rule-differs"
"""The kind of trouble of an optimizer whose real updates are not those of its miniature."""
_MOST_CURVES = 8
_MOST_ROWS = 24
_FIRST_UPDATES = {
    "confirmed": "its rule predicts the script's own first updates",
    "differs": "its rule does NOT predict the script's own first updates",
}


def finding(target: str, part: str) -> Finding:
    """What a waiver names as `recipe:PART`."""
    return Finding(target, "default", "", RECIPE, "recorded", case=Case(part))


def outline(recipe: StoredRecipe) -> Outline:
    several = len(recipe.optimizers) > 1
    facts = {}
    for number, optimizer in enumerate(recipe.optimizers, 1):
        for name, text in _optimizer_facts(optimizer, recipe):
            facts[f"{name} {number}" if several else name] = text
    facts |= dict(_loop_facts(recipe))
    groups = sum(len(optimizer.groups) for optimizer in recipe.optimizers)
    schedules = dict.fromkeys(part.name for optimizer in recipe.optimizers for part in optimizer.schedule[:1])
    gist = [summary.listed(optimizer.name for optimizer in recipe.optimizers), summary.count(groups, "group")]
    if schedules:
        gist.append(f"scheduled by {summary.listed(schedules)}")
    return Outline(
        ", ".join(gist),
        facts,
        ["group", "settings", "tensors", "elements"],
        _rows(recipe),
        list(_curves(recipe))[:_MOST_CURVES],
        not_checked(recipe),
    )


def not_checked(recipe: StoredRecipe) -> list[str]:
    return [STAND_IN, *recipe.unread] if recipe.stand_in else list(recipe.unread)


def _optimizer_facts(optimizer: StoredOptimizer, recipe: StoredRecipe) -> Iterator[tuple[str, str]]:
    on = {
        name: value
        for name, value in optimizer.options.items()
        if value and name not in ("lr", "weight_decay")
    }
    form = "{} with {}" if "(" in optimizer.name else "{}({})"  # an optax chain has brackets of its own
    text = form.format(optimizer.name, words.settings(on)) if on else optimizer.name
    if optimizer.wrappers:
        text += f" in {words.parts(optimizer.wrappers)}"
    if optimizer.period > 1:
        text += f", stepped {words.how_often(optimizer)}"
    yield "Optimizer", "; ".join(filter(None, [text, _FIRST_UPDATES.get(optimizer.first_updates)]))
    yield "Schedule", _schedule(optimizer, recipe)
    if optimizer.accumulation > 1:
        averaged = ", averaged" if optimizer.averages else ""
        yield "Accumulation", f"{optimizer.accumulation} backward passes for each update{averaged}"


def _schedule(optimizer: StoredOptimizer, recipe: StoredRecipe) -> str:
    if not optimizer.schedule and not optimizer.curves:
        return "constant"
    pace = words.pace(optimizer)
    text = f"{words.parts(optimizer.schedule)}, advanced {pace}" if optimizer.schedule else f"advanced {pace}"
    if not optimizer.curves:
        return text
    reach = max(curve[-1].step for curve in optimizer.curves) + 1
    text += f"; followed for {summary.count(reach, words.unit(optimizer))}"
    if not recipe.updates and not recipe.epochs and not recipe.given_steps:
        text += ", as the recipe states no end (see --steps)"
    return text + (", under a metric that never improves" if optimizer.follows_metric else "")


def _loop_facts(recipe: StoredRecipe) -> Iterator[tuple[str, str]]:
    if recipe.folder:
        yield "Read from", f"the script's first {UPDATES} updates"
    if recipe.updates or recipe.epochs:
        yield "Length", words.length(recipe)
    if recipe.clips or recipe.folder:  # a factory shows nothing of the loop, so it cannot say "none"
        yield "Clipping", words.clips(recipe.clips)
    if recipe.gradient_factor != 1:
        yield "Gradients", f"multiplied by {words.value(recipe.gradient_factor)}"
    if recipe.loss_scaling:
        yield "Loss scaling", words.parts(recipe.loss_scaling)
    if recipe.averaging:
        yield "Weight averaging", words.parts(recipe.averaging)


def _labelled(recipe: StoredRecipe) -> Iterator[tuple[str, StoredOptimizer, StoredGroup]]:
    for optimizer in recipe.optimizers:
        for number, group in enumerate(optimizer.groups, 1):
            label = f"{optimizer.name} {number}" if len(recipe.optimizers) > 1 else str(number)
            yield label, optimizer, group


def _rows(recipe: StoredRecipe) -> list[list[str]]:
    rows = []
    for label, optimizer, group in _labelled(recipe):
        usual: dict[str, Any] = {
            k: optimizer.options[k] for k in ("lr", "weight_decay") if k in optimizer.options
        }
        own = {**usual, **group.options}
        shown = {
            f"peak {k}" if k in group.curves else k: own[k] for k in sorted(own, key=lambda k: k != "lr")
        }
        rows.append(_row(label, words.settings(shown), group.tensors))
    if len(rows) > _MOST_ROWS:
        hidden = ["…", "", summary.count(len(rows) - _MOST_ROWS, "more group"), ""]
        rows = [*rows[: _MOST_ROWS - 4], hidden, *rows[-4:]]
    others = (("frozen", recipe.frozen), ("left out", recipe.left_out))
    return rows + [_row(label, "", tensors) for label, tensors in others if tensors]


def _row(label: str, settings: str, tensors: Sequence[StoredTensors]) -> list[str]:
    unfolded = [(name, row.shape) for row in tensors for name in names.unfold(row.names)]
    elements = sum(math.prod(shape) for _, shape in unfolded)
    described = names.described([name for name, _ in unfolded], 6).replace("`", "") if unfolded else "none"
    return [label, settings, described, f"{elements:,}"]


def _curves(recipe: StoredRecipe) -> Iterator[RateCurve]:
    seen = set()
    for label, optimizer, group in _labelled(recipe):
        peak = {**optimizer.options, **group.options}.get("lr")
        if "lr" in group.curves and isinstance(peak, int | float):
            known = [point for point in optimizer.curves[group.curves["lr"]] if point.value is not None]
            rates = [peak * (point.value or 0) for point in known]
            if tuple(rates) not in seen:
                seen.add(tuple(rates))
                by = " (by epoch)" if optimizer.advances == "epoch" else ""
                yield RateCurve(f"group {label}{by}", [point.step for point in known], rates)


def parting_curves(old: StoredRecipe, new: StoredRecipe, optimizer: int) -> list[RateCurve]:
    """The learning rate before and now, of the optimizer's first group whose curve has changed."""
    alone = (replace(side, optimizers=[side.optimizers[optimizer]]) for side in (old, new))
    then, now = ({curve.name: curve for curve in _curves(side)} for side in alone)
    for name in then:
        if name in now and then[name] != now[name]:
            return [replace(then[name], name=f"{name}, before"), replace(now[name], name="now")]
    return []


def concerns(results: Results) -> list[Cause]:
    """The silent mistakes of each recipe's loop."""
    causes = []
    for name, target in results.targets.items():
        for trouble in troubles(target.recipe) if target.recipe else ():
            change = Change("amiss", None, finding(name, "mistakes"), trouble.what)
            causes.append(Cause(name, trouble.what, [change], advice=trouble.advice))
    return causes


def troubles(recipe: StoredRecipe) -> list[words.Trouble]:
    """Returns the loop's mistakes, and the optimizers whose real updates were not predicted."""
    unexplained = [
        words.Trouble(
            RULE_DIFFERS,
            f"the rule that {optimizer.name} follows on small tensors does not predict its real updates",
            "Look for a hook or subclass that changes the update, or a kernel for this device that differs.",
        )
        for optimizer in recipe.optimizers
        if optimizer.first_updates == "differs"
    ]
    return [*map(words.mistake, recipe.mistakes), *unexplained]
