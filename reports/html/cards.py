"""What the report shows of one change, one fault, or one trait on which targets differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from markupsafe import Markup

from .. import phrases, story, summary
from ..changes import Cause, Change
from ..families import Topic
from ..findings import AGREEMENT, LAW, RECIPE, Finding, Gap
from ..lookup import Lookup, anchor
from ..outline import RateCurve
from ..repro import laws, scripts
from . import figures

_VISIBLE = 0.05
"""Curves that are nearer than this share of their range are drawn as their difference."""
_TRIED = 6
"""How many of a cause's findings are considered as its example."""
_MOST_POINTS = 400
_NOT_WRONG = (
    "Neither is wrong, but the same hyperparameters train differently on each side. Allow for that when you "
    "move a recipe from one to the other: `optconform port` does it for you."
)
_UNDO_OR_ACCEPT = "If you did not mean this, undo the edit. If you did, accept the change into the baseline."


@dataclass(frozen=True)
class Side:
    """One of the behaviours that are compared."""

    name: str
    answer: str
    meaning: str = ""


@dataclass(frozen=True)
class Reproduction:
    script: str = ""
    """Python that shows a finding without optconform; empty if there is none."""
    why_none: str = ""


@dataclass(frozen=True)
class Evidence:
    """One finding that shows a difference, with its numbers."""

    lookup: Lookup
    finding: Finding
    gap: Gap | None = None
    expected_side: str = "expected"
    observed_side: str = "measured"
    is_about_inputs: bool = False
    """Whether the difference is that a step writes into its gradient."""

    @property
    def quantity(self) -> str:
        """What the gap's numbers are."""
        results = self.lookup.results
        target = results.targets.get(self.finding.target)
        recording = results.recordings.get(self.finding.recording)
        holds = recording.holds if recording else ""
        if holds == "rates" or (target and target.kind == "schedule"):
            return "learning rate"
        return "update" if holds == "updates" else "parameter"

    @property
    def circumstances(self) -> str:
        """The options and events with which it ran."""
        return phrases.circumstances(self.finding) or _scenario_words(self.lookup, self.finding)

    @property
    def command(self) -> str:
        return scripts.command(self.lookup, self.finding)

    @cached_property
    def reproduction(self) -> Reproduction:
        if not (self.gap or self.is_about_inputs or self.finding.failure):
            return Reproduction(why_none="these results hold no numbers to compare with")
        try:
            if self.finding.kind == LAW and self.finding.answer == "broken":
                return Reproduction(laws.script(self.lookup, self.finding))
            return Reproduction(
                scripts.script(self.lookup, self.finding, self.gap, self.expected_side, self.is_about_inputs)
            )
        except scripts.Inexpressible as why:
            return Reproduction(why_none=str(why))

    def plot(self) -> Markup:
        """Returns both sides of the gap's element, step by step; empty if there is nothing to draw."""
        gap = self.gap
        pairs = list(zip(gap.expected_curve, gap.observed_curve, strict=False))[:_MOST_POINTS] if gap else []
        if not gap or all(observed is None for _, observed in pairs):
            return Markup()
        expected, observed = np.array(pairs, float).T
        steps, label, name = gap.start + np.arange(len(pairs)), self.quantity, self.observed_side
        if None in gap.observed_curve:
            name += " (then NaN or infinite)"
        with np.errstate(all="ignore"):
            if np.abs(observed - expected).max() < _VISIBLE * np.ptp(expected):
                observed, expected = observed - expected, np.zeros(len(steps))
                label = f"difference in the {label}"
        curves = [
            figures.Curve(self.expected_side, steps, expected, "ink", "dashed"),
            figures.Curve(name, steps, observed, "red", "joined" if len(steps) < 50 else "solid"),
        ]
        before, after = phrases.values(gap)
        description = f"At step {gap.step}, {self.expected_side}: {before}; {self.observed_side}: {after}."
        return figures.plot(description, curves, y_label=label, mark=gap.step, size=(340, 150))


@dataclass(frozen=True)
class Card:
    id: str
    who: str
    what: str
    details: Sequence[str]
    sides: Sequence[Side]
    evidence: Evidence | None
    keywords: str
    """What the filter finds it by, beside its text."""
    findings: Sequence[Finding] = ()
    affects: str = ""
    advice: str = ""
    waiver: str = ""
    curves: Sequence[RateCurve] = ()


def of_cause(cause: Cause, lookup: Lookup, section: str, before: Lookup | None = None) -> Card:
    """Returns the card of a change or a fault. `before` has the old side, if that is another run's."""
    changes = [change for change in cause.changes if change.finding.kind != AGREEMENT] or cause.changes
    example = changes[0].finding if changes else None
    # A recipe is read and not played, so its title has all the evidence that there is.
    is_read = example is not None and example.kind == RECIPE
    played = [] if is_read else changes[:_TRIED]
    return Card(
        id=anchor(section, cause.who, cause.what, example and example.label, example and example.environment),
        who=cause.who,
        what=cause.what,
        details=story.details(cause),
        sides=_sides(changes[0], lookup, is_across_runs=bool(before)) if changes else [],
        evidence=_plainest(_evidence(change, lookup, before or lookup) for change in played),
        keywords=_keywords(lookup, cause.findings),
        findings=cause.findings,
        affects=cause.affects,
        advice=cause.advice or (_UNDO_OR_ACCEPT if is_read else ""),
        waiver=cause.waiver,
        curves=cause.curves,
    )


def of_topic(topic: Topic, family: str, lookup: Lookup) -> Card:
    """Returns the card of a trait that the members of a family answer differently."""
    answers = list(topic.answers.values())
    sides = []
    for own in answers[:6]:
        rivals = [finding for other in answers if other is not own for finding in other]
        sides.append(_side(lookup, summary.few(lookup.holders(own, rivals), 2), own[0]))
    faults_first = sorted(answers, key=lambda findings: not lookup.is_fault(findings[0]))
    odd, usual = faults_first[0], faults_first[-1]
    candidates = _examples(lookup, odd, usual[0].answer) + _examples(lookup, usual, odd[0].answer)
    return Card(
        id=anchor("trait", family, topic.title),
        who=family,
        what=topic.title,
        details=[lookup.wording(odd[0])],
        sides=sides,
        evidence=_plainest(candidates),
        keywords=" ".join(dict.fromkeys(finding.target for finding in topic.findings)),
        advice="" if lookup.is_fault(odd[0]) else _NOT_WRONG,
    )


def _examples(lookup: Lookup, findings: Sequence[Finding], rival: str) -> list[Evidence]:
    """A few of `findings`, each against the answer `rival`. Those that were held against it come first."""
    ordered = sorted(findings, key=lambda finding: rival not in finding.rivals)
    return [_against(lookup, finding, rival) for finding in ordered[: _TRIED // 2]]


def of_unexplained(finding: Finding, lookup: Lookup) -> Card:
    """Returns the card of a question that no answer fits, which need not be a fault."""
    answers = [Side("Not", name, lookup.meaning(finding, name)) for name in list(finding.rivals)[:4]]
    return Card(
        id=anchor("unexplained", finding.label, finding.environment),
        who=finding.target,
        what=f"no known {phrases.subject(finding.kind)} fits",
        details=[],
        sides=answers,
        evidence=_against(lookup, finding),
        keywords=_keywords(lookup, [finding]),
        advice="If it is meant to follow one, start from the step that differs. If not, all is well.",
    )


def _plainest(candidates: Iterable[Evidence]) -> Evidence | None:
    """The first that has a script, or else a gap."""
    seen = []
    for candidate in candidates:
        if candidate.reproduction.script:
            return candidate
        seen.append(candidate)
    return next((each for each in seen if each.gap), next(iter(seen), None))


def _side_names(change: Change, is_across_runs: bool) -> tuple[str, str]:
    if change.old and change.new and not is_across_runs and change.old.path != change.new.path:
        return f"on {change.old.path}", f"on {change.new.path}"
    if change.old or is_across_runs:
        return "before", "now"
    return "expected", "measured"


def _evidence(change: Change, lookup: Lookup, before: Lookup) -> Evidence:
    if change.old and change.new:
        writes = _writes_into_gradient(before, change.old) != _writes_into_gradient(lookup, change.new)
        names = _side_names(change, is_across_runs=before is not lookup)
        return Evidence(lookup, change.new, change.gap, *names, is_about_inputs=writes and not change.gap)
    if change.gap or not change.new:
        return Evidence(lookup, change.finding, change.gap)
    return _against(lookup, change.new)


def _against(lookup: Lookup, finding: Finding, answer: str = "") -> Evidence:
    """The finding's gap from `answer`, or else from the nearest answer."""
    writes = _writes_into_gradient(lookup, finding)
    if finding.status == "unknown" and answer not in finding.rivals:
        return Evidence(lookup, finding, finding.gap, "the nearest rule gives", is_about_inputs=writes)
    rival = answer if answer in finding.rivals else next(iter(finding.rivals), "")
    return Evidence(lookup, finding, finding.rivals.get(rival), f"{rival} would give", is_about_inputs=writes)


def _sides(change: Change, lookup: Lookup, is_across_runs: bool) -> list[Side]:
    """The named behaviours. A baseline has no formulas, so the old answer's comes from the new results."""
    named = zip(_side_names(change, is_across_runs), (change.old, change.new), strict=True)
    return [
        _side(lookup, name.capitalize(), finding)
        for name, finding in named
        if finding and not finding.recording and finding.kind not in ("confirmation", AGREEMENT)
    ]


def _side(lookup: Lookup, name: str, finding: Finding) -> Side:
    return Side(
        name, phrases.outcome(finding), finding.detail if finding.failure else lookup.meaning(finding)
    )


def _writes_into_gradient(lookup: Lookup, finding: Finding) -> bool:
    if finding.recording in lookup.results.recordings:
        return lookup.results.recordings[finding.recording].altered
    return (finding.kind, finding.answer) == ("inputs", "overwritten")


def _scenario_words(lookup: Lookup, finding: Finding) -> str:
    """The options that a probe set."""
    options = lookup.results.scenarios.get(finding.scenario, {}).get("options")
    if not isinstance(options, dict):
        return ""
    plain = {name: value for name, value in options.items() if not isinstance(value, dict)}
    return ", ".join(
        f"{name}={summary.number(value) if isinstance(value, float) else value}"
        for name, value in plain.items()
    )


def _keywords(lookup: Lookup, findings: Sequence[Finding]) -> str:
    """The targets, releases, paths and dtypes of `findings`, and the options of their targets.

    A fault of SGD on the fused path also reaches someone who types "SGD fused momentum". An option that
    selects a path is left out, or it would match the faults of every other path.
    """
    words = [word for f in findings for word in (f.target, f.path, f.dtype, f.kind, *f.case.events)]
    for finding in {f.target_id: f for f in findings}.values():
        paths = {each.path for own in lookup.questions(finding).values() for each in own}
        target = lookup.results.targets.get(finding.target)
        words.append(lookup.release(finding.target, finding.environment))
        if target:
            words.append(target.family)
        words += [option for option in lookup.defaults(finding) if option not in paths]
    return " ".join(dict.fromkeys(words))
