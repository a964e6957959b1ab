"""Compares a run with a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from optconform.adapters import paths
from optconform.recipes.gating import MeasuredChanges, RecipeChanges
from optconform.recipes.ordering import in_order_of
from optconform.reports import summary
from optconform.reports.changes import Cause, Change
from optconform.reports.comparison import Comparison
from optconform.reports.findings import AGREEMENT, MEASURED, NO_HARDWARE, Finding
from optconform.reports.model import Results
from optconform.running import selection

from . import causes, scope
from .difference import difference
from .waivers import Waiver

_RAISES = 1.0
"""The size of a change after which there is no update at all."""


@dataclass
class _Outcome:
    """What became of each finding."""

    failing: list[Change] = field(default_factory=list)
    notices: list[Change] = field(default_factory=list)
    unchanged: list[Finding] = field(default_factory=list)
    compared: list[Finding] = field(default_factory=list)
    """The measurements that both sides have, changed or not."""


def missing_packages(finding: Finding, old: Results, new: Results) -> list[str]:
    """What a built-in target's finding in `old` runs on, and was not installed for `new`."""
    target = old.targets.get(finding.target)
    if not target or new.installed is None or selection.is_own(finding.target):
        return []
    return [
        name for name in (target.framework, paths.needs(finding.path)) if name and name not in new.installed
    ]


class _Comparer:
    """Pairs the findings of two runs."""

    def __init__(self, old: Results, new: Results) -> None:
        self.old, self.new, self.outcome = old, new, _Outcome()
        self.places = {(finding.target, finding.path) for finding in new.findings if finding.kind != "load"}
        self.no_hardware = {(f.target, f.path) for f in new.findings if f.failure == NO_HARDWARE}
        # A worker that stalled or was killed says nothing about its target. The run is incomplete instead.
        self.cut_off = {finding.target for finding in new.findings if finding.failure in ("stopped", "hung")}
        self.other_family = self._revised_families()

    def _is_revised(self, kind: str) -> bool:
        return kind != "recording" and self.old.revisions.get(kind, 1) != self.new.revisions.get(kind, 1)

    def _revised_families(self) -> set[str]:
        """The targets whose family, and so each trait, may differ only because the probe for it did."""
        both = self.old.targets.keys() & self.new.targets.keys() if self._is_revised("family") else ()
        return {name for name in both if self.old.targets[name].family != self.new.targets[name].family}

    def run(self) -> _Outcome:
        then, now = ({finding.key: finding for finding in side.findings} for side in (self.old, self.new))
        for key in [*then, *(key for key in now if key not in then)]:
            # Whether paths agree follows from the other findings, and from how many cases there are.
            if key.target in self.cut_off or key.question.kind == AGREEMENT:
                continue
            if key in then and then[key].status in MEASURED:
                self._was_measured(then[key], now.get(key))
            elif key in now:
                self._was_not_measured(then.get(key), now[key])
        return self.outcome

    def _was_measured(self, old: Finding, new: Finding | None) -> None:
        notices, place = self.outcome.notices, (old.target, old.path)
        if missing_packages(old, self.old, self.new):
            return
        if place in self.no_hardware:
            notices.append(Change("no-hardware", old, None, "this machine lacks the hardware"))
        elif not new and old.kind == "recording" and place in self.places:
            notices.append(Change("not-comparable", old, None, "the newer run did not play this case"))
        elif change := self._change(old, new):
            is_trait = old.kind not in ("recording", "default")
            if self._is_revised(old.kind) or (is_trait and old.target in self.other_family):
                notices.append(Change("not-comparable", old, new, "optconform's probe changed"))
                return
            self.outcome.failing.append(change)
            if new and new.dtype:
                self.outcome.compared.append(new)
        elif new:
            self.outcome.unchanged.append(new)
            if new.dtype:  # a default alone is no measurement
                self.outcome.compared.append(new)
            if old.status == "identified" and new.status == "indistinguishable":
                sentence = (
                    f"it was {old.answer}, and now cannot be told from {summary.listed(new.candidates)}"
                )
                notices.append(Change("vaguer", old, new, sentence))

    def _change(self, old: Finding, new: Finding | None) -> Change | None:
        if not new:
            return Change("gone", old, None, "it was measured before, and is not there now")
        if new.status not in MEASURED:
            sentence = f"it worked, and now fails: {new.detail}"
            return Change("raises", old, new, sentence, None, "it now raises an error", _RAISES)
        found = difference(old, new, self.old.recordings, self.new.recordings)
        return Change("changed", old, new, *found) if found else None

    def _was_not_measured(self, old: Finding | None, new: Finding) -> None:
        if new.status in MEASURED:
            self.outcome.notices.append(Change("fixed" if old else "new", old, new, "it is now measured"))
        elif new.status == "error" and not (old and old.status == "error"):
            self.outcome.notices.append(
                Change("raises", old, new, f"it was not measured, and raises: {new.detail}")
            )


def compare(old: Results, new: Results, waivers: Sequence[Waiver] = (), accept: str = "") -> Comparison:
    """What changed from `old` to `new`."""
    old = in_order_of(new, old)
    comparer = _Comparer(old, new)
    outcome = comparer.run()
    sides = causes.Sides(old, new, outcome.unchanged)
    measured = MeasuredChanges(outcome.failing, lambda changes: _failures(changes, sides, comparer))
    recipes = RecipeChanges.between(old, new, measured)
    outcome.failing, outcome.notices = map(recipes.unexplained, (outcome.failing, outcome.notices))
    waived, stale, open_changes = [], [], outcome.failing
    for waiver in waivers:
        if not any(map(waiver.lets_through, outcome.failing)):
            stale.append(str(waiver))
        waived += _failures(list(filter(waiver.lets_through, open_changes)), sides, comparer, waiver.reason)
        open_changes = [change for change in open_changes if not waiver.lets_through(change)]
    comparison = Comparison(
        old=old,
        new=new,
        compared=len(outcome.compared),
        uncompared=_uncompared(outcome, comparer, recipes.reshaped),
        failures=_failures(open_changes, sides, comparer),
        notices=list(_notices(outcome.notices, old)),
        waived=waived,
        stale_waivers=stale,
        covered=scope.covered(outcome.compared, new),
        not_covered=list(scope.not_covered(outcome.compared, outcome.notices, new)),
        accept=accept,
    )
    return recipes.add_to(comparison, waivers)


def _uncompared(outcome: _Outcome, comparer: _Comparer, reshaped: Sequence[str]) -> list[str]:
    """A sentence for each target that was asked for, and of which nothing could be compared.

    The recipes that are `reshaped` have been compared as data.
    """
    old, new, sentences = comparer.old, comparer.new, {}
    for finding in old.findings:
        if lacking := missing_packages(finding, old, new):
            sentences[lacking[0]] = (
                f"The baseline has targets that need {lacking[0]}, which is not installed."
            )
    held = {finding.target for finding in old.findings if finding.dtype and finding.status in MEASURED}
    present = {target for target, _ in comparer.places} - comparer.cut_off
    for target in sorted(present - {finding.target for finding in outcome.compared}):
        if any(selection.matches(target, name) for name in reshaped):
            continue
        if target in held:
            sentences[target] = f"{target}: the two runs have no measurement of it in common."
        elif target in new.selection:
            sentences[target] = f"{target} is not in the baseline. To add it, run the check with --update."
    return list(sentences.values())


def _failures(
    changes: Sequence[Change], sides: causes.Sides, comparer: _Comparer, waiver: str = ""
) -> list[Cause]:
    """The causes of these changes. A target or path that is gone is one cause, whatever it had."""
    targets = {target for target, _ in comparer.places}

    def absence(change: Change) -> str:
        finding = change.finding
        if finding.target not in targets:
            return "the target is gone"
        if (finding.target, finding.path) not in comparer.places:
            return f"the path `{finding.path}` is gone"
        return ""

    by_absence = summary.grouped(changes, absence)
    found = causes.group(by_absence.pop("", []), sides, waiver)
    for what, own in by_absence.items():
        advice = "If your code does not use it, accept the change."
        found.append(Cause(_who(own), what, own, _RAISES, "Everyone who uses it.", advice, waiver))
    return sorted(found, key=causes.harm, reverse=True)


def _who(changes: Sequence[Change]) -> str:
    return summary.few(change.finding.target for change in changes)


def _notices(changes: Sequence[Change], old: Results) -> Iterator[Cause]:
    targets = {finding.target for finding in old.findings}

    def what(change: Change) -> str:
        finding = change.finding
        if change.kind == "no-hardware":
            return f"`{finding.path}` needs hardware that this machine lacks"
        if change.kind == "not-comparable":
            return f"some findings are not comparable, because {change.sentence}"
        if change.kind == "new" and finding.target not in targets:
            return "the target is new"
        if change.kind == "new" and finding.kind == "default":
            return f"the option `{finding.case.name}` is new"
        if change.kind == "new":
            return "there are cases that the baseline lacks; --update adds them"
        if change.kind == "fixed":
            return "something that raised an error now works"
        return f"{finding.kind}: {change.sentence}"

    for words, own in summary.grouped(changes, what).items():
        yield Cause(_who(own), words, own)
