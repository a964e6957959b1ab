"""What the report says of one discrepancy: a change, a fault, or targets that answer differently."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from markupsafe import Markup

from .. import summary
from ..lookup import Lookup, anchor
from ..model import AGREEMENT, Cause, Change, Comparison, Finding, Gap
from ..repro import scripts
from . import figures

_VISIBLE = 0.05
"""Curves that are nearer than this share of their range are drawn as their difference."""

_ADVICE = {
    "changed": "If your training has this case, runs from before and after will not match. Go back to the "
    "earlier version to keep the old behaviour, or accept the change into your baseline.",
    "raises": "If your training has this case, it now fails. Go back to the earlier version, and report it.",
    "gone": "Check whether your code uses it. If it does not, accept the change into your baseline.",
    "path": "If your training has this case, keep to the path “{}”, and tell the framework's maintainers.",
    "paths": "If your training has this case, keep to one path, so that your runs can be compared.",
    "fault": "No framework intends this. Avoid the case in your training, and tell the maintainers.",
    "unknown": "If it is meant to follow a standard rule, this is a bug: start from the first difference. "
    "If it is meant to be different, nothing is wrong, and a baseline will still notice when it changes.",
    "error": "Nothing is known of this case until it runs. Start from the message above.",
    "choice": "Neither is wrong, but the same hyperparameters train differently on each side. Allow for that "
    "when you move a recipe from one to the other; “optconform port” checks it for you.",
}
_EVENTS = {
    "scheduled": "a native schedule",
    "groups": "parameter groups",
    "missing": "a step with no gradient",
    "rows": "a sparse gradient",
    "overflows": "loss scaling and an infinite gradient",
    "resume": "a save and restore",
    "jump": "a large step count",
    "compose": "a second scheduler",
}
_TRIED = 6
"""How many of a group's findings are considered as its example."""


@dataclass(frozen=True)
class Side:
    """One of the behaviours that are compared."""

    name: str
    answer: str
    meaning: str = ""


@dataclass(frozen=True)
class Discrepancy:
    """`gap` was measured on `example`. Its expected side is called `source`, and the other `seen`."""

    lookup: Lookup
    example: Finding
    sentence: str
    advice: str
    sides: list[Side] = field(default_factory=list)
    gap: Gap | None = None
    source: str = "expected"
    seen: str = "measured"
    inputs: bool = False
    """Whether it is about a step that writes into its gradient."""
    id: str = ""
    title: str = ""
    findings: Sequence[Finding] = ()
    moved: str = ""
    """For a change, the releases on each side."""

    @property
    def is_rate(self) -> bool:
        target = self.lookup.results.targets.get(self.example.target)
        return bool(target and target.kind == "schedule")

    @property
    def symptom(self) -> str:
        """A sentence for the two failures that numbers alone would hide."""
        if not self.gap or self.is_rate:
            return ""
        if self.gap.observed is None:
            return "The parameter becomes NaN or infinite."
        still = len(set(self.gap.observed_curve)) == 1 < len(set(self.gap.expected_curve))
        return "The parameter does not move at all." * still

    @property
    def case(self) -> str:
        """The options and events of the example's scenario."""
        scenario = self.lookup.results.scenarios.get(self.example.scenario, {})
        options = scenario["options"] if isinstance(scenario.get("options"), dict) else {}
        words = [f"{k}={summary.number(v) if type(v) is float else v}" for k, v in options.items()]
        words = [word for word, value in zip(words, options.values(), strict=True) if type(value) is not dict]
        return ", ".join(words + [event for name, event in _EVENTS.items() if scenario.get(name)])

    @property
    def keywords(self) -> str:
        """What the filter finds it by."""
        keys = (
            part for finding in (self.example, *self.findings) for part in (*finding.key[:3], finding.trait)
        )
        return " ".join(dict.fromkeys([*keys, *(side.name for side in self.sides)]))

    @cached_property
    def reproduction(self) -> tuple[str, str]:
        """A script and nothing, or else a command and why there is no script."""
        try:
            if not (self.gap or self.inputs or self.example.status in ("error", "unsupported")):
                raise scripts.Inexpressible("these results hold no trajectory to compare with")
            return scripts.script(self.lookup, self.example, self.gap, self.source, self.inputs), ""
        except scripts.Inexpressible as why:
            return scripts.command(self.example), str(why)

    def plot(self) -> Markup:
        """Both curves around the first step that differs; empty if they were not kept."""
        gap = self.gap
        if not gap or not gap.observed_curve:
            return Markup()
        seen = self.seen + " (then not finite)" * (None in gap.observed_curve)
        pairs = list(zip(gap.expected_curve, gap.observed_curve, strict=False))[:99]
        expected, observed = np.array(pairs, float).reshape(-1, 2).T
        steps, label = gap.start + np.arange(len(pairs)), "rate" if self.is_rate else "θ"
        with np.errstate(all="ignore"):
            if pairs and np.abs(observed - expected).max() < _VISIBLE * np.ptp(expected):
                expected, observed, label = 0 * expected, observed - expected, f"difference in {label}"
        curves = [
            figures.Curve(self.source, steps, expected, "ink", "dashed"),
            figures.Curve(seen, steps, observed, "red", "joined"),
        ]
        description = summary.gap_sentence(gap, self.source, self.seen)
        return figures.plot(description, curves, y_label=label, mark=gap.step)


def _side(lookup: Lookup, name: str, finding: Finding) -> Side:
    if finding.status == "unknown":
        return Side(name, "unknown", "no known rule fits")
    if finding.status in ("error", "unsupported"):
        return Side(name, finding.outcome, finding.detail)
    if finding.kind == "recording":
        return Side(name, "")
    return Side(name, finding.outcome, lookup.meaning(finding))


def _alters(lookup: Lookup, finding: Finding) -> bool:
    if finding.recording:
        return lookup.results.recordings[finding.recording].altered
    return (finding.kind, finding.answer) == ("inputs", "overwritten")


def _against(finding: Finding, other: str = "") -> tuple[Gap | None, str]:
    """The finding's gap from the answer `other`, or else from the nearest one, and what to call that side."""
    if other not in finding.rivals and finding.status == "unknown":
        other = next((name for name, gap in finding.rivals.items() if gap == finding.gap), "")
        return finding.gap, f"{other or 'the nearest rule'} would give"
    other = other if other in finding.rivals else next(iter(finding.rivals), "")
    return finding.rivals.get(other), f"{other} would give"


def _plainest(candidates: Iterable[Discrepancy], **whole: object) -> Discrepancy:
    """The first that has a script or else a gap, with the fields that describe its whole group."""
    seen = []
    for candidate in candidates:
        seen.append(replace(candidate, **whole))  # type: ignore[arg-type]
        if not seen[-1].reproduction[1]:
            return seen[-1]
    return next((each for each in seen if each.gap), seen[0])


def of_cause(cause: Cause, comparison: Comparison, old: Lookup, new: Lookup) -> Discrepancy:
    """A change since the baseline. The first change gives the words, and the plainest the numbers."""

    def described(change: Change) -> Discrepancy:
        then, now, sentence = change.old, change.new, change.sentence[:1].upper() + change.sentence[1:]
        advice = _ADVICE.get(change.kind, _ADVICE["changed"])
        if not then or not now or change.kind != "changed":
            return Discrepancy(new, change.finding, sentence.rstrip(".") + ".", advice)
        if now.kind != "recording":
            sentence = f"{new.question(now)} The answer has changed"
        elif change.gap:
            sentence = "Given the same inputs as before, it now takes other steps"
        # A baseline has no formulas, so the old answer's comes from the new results.
        sides = [_side(new, "Before", then), _side(new, "Now", now)]
        inputs = _alters(old, then) != _alters(new, now) and not change.gap
        return Discrepancy(new, now, sentence + ".", advice, sides, change.gap, "before", "now", inputs)

    findings, lead = [change.finding for change in cause.changes], described(cause.changes[0])
    changes = [change for change in cause.changes if change.finding.kind != AGREEMENT] or cause.changes
    return _plainest(
        map(described, changes[:_TRIED]),
        id=anchor("cause", cause.title, cause.waiver),
        title=cause.title,
        sentence=lead.sentence,
        sides=lead.sides,
        findings=findings,
        moved=summary.moved(comparison, (finding.target for finding in findings)),
    )


def _of_paths(lookup: Lookup, split: Finding) -> Discrepancy:
    """A path that disagrees, shown by the plainest trait in which it does."""
    traits = lookup.traits(split)
    later = {finding.path for finding in traits[AGREEMENT]}
    found = {
        f.path: f
        for f in traits.get(split.about[0].text if split.about else "", [])
        if f.dtype == split.dtype
    }
    sound, odd = next((f for path, f in found.items() if path not in later), None), found.get(split.path)
    if not sound or not odd:
        sentence = split.detail or f"The path {split.path} does not compute what the first path does."
        return Discrepancy(lookup, split, sentence, _ADVICE["paths"])
    sides = [_side(lookup, f"On {finding.path}", finding) for finding in (sound, odd)]
    if lookup.is_fault(sound) and not lookup.is_fault(odd):
        sound, odd = odd, sound
    inputs = _alters(lookup, odd) != _alters(lookup, sound)
    gap, source = (split.gap, f"on {sound.path}") if odd.recording else _against(odd, sound.answer)
    what = "take different steps"
    if inputs:
        gap, what = (
            None,
            f"differ: on {(odd if _alters(lookup, odd) else sound).path}, a step changes its gradient",
        )
    sentence = f"Given the same inputs, the paths {sound.path} and {odd.path} {what}."
    advice = _ADVICE["path"].format(sound.path) if lookup.is_fault(odd) else _ADVICE["paths"]
    source = "expected" if odd.status == "unknown" else source
    return Discrepancy(lookup, odd, sentence, advice, sides, gap, source, f"on {odd.path}", inputs)


def of_concern(concern: summary.Concern, lookup: Lookup) -> Discrepancy:
    """Something that needs attention in one run."""

    def described(finding: Finding) -> Discrepancy:
        if finding.kind == AGREEMENT:
            return _of_paths(lookup, finding)
        if finding.status == "error":
            return Discrepancy(lookup, finding, finding.detail, _ADVICE["error"])
        sides = [_side(lookup, "Measured", finding)]
        sides += [Side("Not", name, lookup.meaning(finding, name)) for name in list(finding.rivals)[:4]]
        words = finding.detail or lookup.question(finding), _ADVICE.get(finding.status, _ADVICE["fault"])
        return Discrepancy(
            lookup, finding, *words, sides, *_against(finding), inputs=_alters(lookup, finding)
        )

    first = concern.findings[0]
    # An unknown momentum rule has both formulas to show, which an unknown family lacks.
    findings = sorted(concern.findings[:_TRIED], key=lambda finding: finding.kind == "family")
    address = anchor("concern", concern.title, first.label, first.environment)
    return _plainest(map(described, findings), id=address, title=concern.title, findings=concern.findings)


def of_answers(family: str, answers: Sequence[Sequence[Finding]], lookup: Lookup) -> Discrepancy:
    """A trait on which a family is divided. Each item of `answers` has the findings of one answer."""
    first = answers[0][0]
    sides = [_side(lookup, summary.few(lookup.holders(each, answers), 2), each[0]) for each in answers[:6]]
    ranked = sorted(answers, key=lambda findings: not lookup.is_fault(findings[0]))
    words = lookup.question(first), _ADVICE["fault" if lookup.is_fault(ranked[0][0]) else "choice"]
    candidates = (
        Discrepancy(
            lookup, finding, *words, sides, *_against(finding, other), inputs=_alters(lookup, finding)
        )
        for own, other in [(ranked[0], ranked[-1][0].answer), (ranked[-1], ranked[0][0].answer)]
        for finding in sorted(own, key=lambda f: (other not in f.rivals, ":" in f.target))[: _TRIED // 2]
    )
    title = f"{first.trait}: {' or '.join(side.answer for side in sides)}"
    return _plainest(candidates, id=anchor("trait", family, first.trait), title=title)
