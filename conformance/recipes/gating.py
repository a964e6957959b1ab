"""The gate's side of recipes: their changes as causes, and what those mean for the other findings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from optconform.adapters.scenario import STAND_IN_RANKS
from optconform.adapters.watch.session import UPDATES
from optconform.gate.waivers import Waiver
from optconform.reports import summary
from optconform.reports.changes import Cause, Change
from optconform.reports.comparison import Comparison
from optconform.reports.findings import RECIPE, Finding, Key
from optconform.reports.model import Results, Target
from optconform.reports.recipe import StoredRecipe
from optconform.running import selection

from . import outlines
from .command import is_script
from .comparing import differences, replacement
from .difference import RecipeDifference
from .replacing import as_measured

_SHAPING_PARTS = {"parameters", "optimizers", "groups", "schedule"}
"""The parts that a miniature is made from. They refer to each other, so they are accepted together."""


@dataclass(frozen=True)
class MeasuredChanges:
    """The findings that changed between two runs, those of recipes' miniatures among them."""

    changes: Sequence[Change]
    causes_of: Callable[[Sequence[Change]], list[Cause]]
    """Groups some of them by their cause, the worst first."""

    def of(self, recipe: str) -> list[Change]:
        return [change for change in self.changes if selection.matches(change.finding.target, recipe)]


@dataclass
class RecipeChanges:
    """What became of each recipe that both runs measured."""

    failures: list[Cause] = field(default_factory=list)
    notices: list[Cause] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    reshaped: list[str] = field(default_factory=list)
    """The recipes whose own changes account for those of their miniatures."""
    rewritten: list[str] = field(default_factory=list)
    """Those whose optimizers are spelled otherwise, and take the same steps."""
    outdated: list[str] = field(default_factory=list)
    """Those for which the baseline measured the stand-in's tensors, in place of the recipe's own."""
    unfinished: list[str] = field(default_factory=list)
    """The scripts that could not be run. That makes the run incomplete, and is no change."""
    not_covered: list[str] = field(default_factory=list)

    @classmethod
    def between(cls, old: Results, new: Results, miniatures: MeasuredChanges) -> "RecipeChanges":
        changes = cls()
        measured = {finding.target for finding in new.findings}
        changes.unfinished = [name for name in filter(is_script, new.selection) if name not in measured]
        held = {finding.target for finding in old.findings} & measured
        for name in sorted(held & old.targets.keys() & new.targets.keys()):
            then, now = old.targets[name].recipe, new.targets[name].recipe
            if then and now:
                changes._compare(name, then, now, miniatures)
            elif (only := then or now) and _is_whole_stand_in(only):
                changes.not_covered.append(
                    f"{name}: its groups by name and its schedule to the end, which a file of format 1 "
                    "does not hold. Run the check with --update to add them."
                )
            elif only:
                changes.outdated.append(name)
        return changes

    def _compare(self, name: str, old: StoredRecipe, new: StoredRecipe, miniatures: MeasuredChanges) -> None:
        self.compared.append(name)
        found, changes = differences(old, new), miniatures.of(name)
        # A miniature's defaults are the recipe's own settings, which have been compared as such.
        settings = [change for change in changes if change.finding.kind == "default"]
        steps = [change for change in changes if change.finding.kind != "default"]
        replaced = replacement(old, new)
        if replaced and [each for each in found if each.reshapes] == [replaced]:
            judged = as_measured(replaced, miniatures.causes_of(steps), old, new)
            found[found.index(replaced)] = judged
            if not judged.fails:
                self.rewritten.append(name)
        moved = ", ".join(summary.moves(old.versions, new.versions))
        for difference in found:
            cause = _cause(name, difference, f"{moved}: " if moved and difference.fails else "")
            if difference.part == "schedule" and difference.size:
                cause = replace(cause, curves=outlines.parting_curves(old, new, difference.optimizer))
            (self.failures if difference.fails else self.notices).append(cause)
        # Keras and optax clip inside the optimizer, so that the miniature changes with the loop.
        is_loop_inside = bool(settings) and any(each.fails and each.part == "loop" for each in found)
        if is_loop_inside or any(difference.reshapes for difference in found):
            self.reshaped.append(name)

    def unexplained(self, changes: Sequence[Change]) -> list[Change]:
        """The changes of findings that no change of a recipe accounts for."""
        return [change for change in changes if not self._accounts_for(change.finding.target)]

    def _accounts_for(self, target: str) -> bool:
        names = [*self.reshaped, *self.rewritten, *self.outdated, *self.unfinished]
        return any(selection.matches(target, name) for name in names)

    def add_to(self, comparison: Comparison, waivers: Sequence[Waiver]) -> Comparison:
        failures = []
        for cause in self.failures:
            waiver = next((waiver for waiver in waivers if waiver.covers(cause.findings[0])), None)
            if waiver:
                comparison.waived.append(replace(cause, waiver=waiver.reason))
                comparison.stale_waivers = [each for each in comparison.stale_waivers if each != str(waiver)]
            else:
                failures.append(cause)
        comparison.failures[:0] = failures
        comparison.notices[:0] = self.notices
        comparison.compared += len(self.compared)
        comparison.not_covered[:0] = self.not_covered + [
            f"{name}: its update rule, which cannot be compared while a change of its recipe is waived."
            for name in self.reshaped
            if all(cause.who != name for cause in failures)
        ]
        comparison.uncompared += [
            f"{name}: the baseline is of format 1, which measured a stand-in's tensors in place of the "
            "recipe's own. To renew it, run the check with --update, in the environment that you trust."
            for name in self.outdated
        ]
        if self.compared:
            comparison.covered = f"{self._covered()} {comparison.covered}".strip()
        return comparison

    def _covered(self) -> str:
        recipes = f"the recipes of {len(self.compared)} targets" if len(self.compared) > 1 else "the recipe"
        sentence = f"Compared {recipes}: tensors, groups, schedule and loop."
        if any(map(is_script, self.compared)):
            sentence += (
                f" A script is read in its first {UPDATES} updates; of the rest of its run, "
                "only the schedule and the length are followed. Code that this command does not reach, such "
                "as resuming from a checkpoint, is not checked."
            )
        return sentence


def _is_whole_stand_in(recipe: StoredRecipe) -> bool:
    """Whether its one miniature is the stand-in model, which is what format 1 measured too."""
    sizes = [len(optimizer.miniature) for optimizer in recipe.optimizers]
    return recipe.stand_in and sizes == [len(STAND_IN_RANKS)]


def _cause(name: str, difference: RecipeDifference, upgrade: str) -> Cause:
    finding = outlines.finding(name, difference.part)
    change = Change("changed", finding, finding, difference.what, size=difference.size)
    advice = difference.advice
    if upgrade and not advice:
        advice = (
            "If you did not edit this, the upgrade changed it: set it yourself, or keep the earlier release."
        )
    return Cause(name, upgrade + difference.what, [change], difference.size, advice=advice)


def accepted_targets(old: Results, new: Results, waived: Collection[Key]) -> dict[str, Target]:
    """`Results.targets` for the baseline after `--update`. A waived part of a recipe stays as it was."""
    targets = {**old.targets, **new.targets}
    for name in {key.target for key in waived if key.question.kind == RECIPE} & old.targets.keys():
        then, now = old.targets[name].recipe, targets[name].recipe
        parts = {key.question.case.name for key in waived if key.target == name}
        if then and now:
            targets[name] = replace(targets[name], recipe=_with_parts(now, then, parts))
    return targets


def with_waived_miniatures(
    findings: dict[Key, Finding], old: Results, waived: Collection[Key]
) -> dict[Key, Finding]:
    """Where a recipe's groups stay as they were, so do the findings of its miniatures."""
    names = {k.target for k in waived if k.question.kind == RECIPE and k.question.case.name in _SHAPING_PARTS}

    def stays(target: str) -> bool:
        return any(selection.matches(target, name) for name in names)

    others = {key: finding for key, finding in findings.items() if not stays(key.target)}
    return others | {finding.key: finding for finding in old.findings if stays(finding.target)}


def _with_parts(new: StoredRecipe, old: StoredRecipe, parts: Collection[str]) -> StoredRecipe:
    """`new`, with these parts from `old`."""
    kept: list[str] = []
    if _SHAPING_PARTS & set(parts):
        kept += ["optimizers", "frozen", "left_out", "updates", "epochs", "steps_per_epoch"]
    if "loop" in parts:
        kept += ["clips", "gradient_factor", "loss_scaling", "averaging"]
    if "mistakes" in parts:
        kept.append("mistakes")
    if "coverage" in parts:
        kept += ["unread", "later_phases"]
    merged = replace(new, **{name: getattr(old, name) for name in kept})
    loop = old if "loop" in parts else new
    if len(loop.optimizers) != len(merged.optimizers):
        return merged
    optimizers = [
        replace(own, accumulation=other.accumulation, averages=other.averages, period=other.period)
        for own, other in zip(merged.optimizers, loop.optimizers, strict=True)
    ]
    return replace(merged, optimizers=optimizers)
