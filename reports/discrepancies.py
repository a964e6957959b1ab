"""What the report says of one discrepancy: a change, a fault, or two targets that answer differently."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from . import digest, figures, scripts
from .lookup import Lookup, anchor
from .model import AGREEMENT, Cause, Comparison, Finding, Gap

_ADVICE = {
    "changed": "If you train with {targets}, runs from before and after this change will not match. Stay on the "
    "earlier version to keep the old behaviour, or accept the change into your baseline.",
    "raises": "Code that does what the script does now fails. Stay on the earlier version, and report it.",
    "gone": "Check whether your code uses it. If it does not, accept the change into your baseline.",
    "path": "Results depend on the path. If this case occurs in your training, choose the path {path} "
    "explicitly, and send the script to the framework's maintainers.",
    "fault": "No framework intends this. Avoid the case in your training, and report it with the script.",
    "unknown": "If it is meant to follow a standard rule, this is a bug: start from the first step that differs. "
    "If it is meant to be different, nothing is wrong, and a baseline will still notice when it changes.",
    "error": "Nothing is known of this case until it runs. Start from the message above.",
    "choice": "Each answer is a choice of its framework. The same hyperparameters train differently on each side, "
    "so allow for it when you move a recipe; optconform port does that for you.",
}


@dataclass(frozen=True)
class Side:
    """One of the two behaviours that are compared."""

    name: str
    answer: str
    meaning: str = ""


@dataclass
class Discrepancy:
    """`gap` was measured on `example`. Its `expected` side is called `source`."""

    id: str
    title: str
    sentence: str
    advice: str
    findings: Sequence[Finding]
    example: Finding
    lookup: Lookup
    versions: str
    sides: list[Side] = field(default_factory=list)
    gap: Gap | None = None
    source: str = "expected"
    seen: str = "measured"
    inputs: bool = False
    """Whether it is about a step that writes into its gradient."""

    @property
    def quantity(self) -> str:
        target = self.lookup.results.targets.get(self.example.target)
        return "rate" if target and target.kind == "schedule" else "θ"

    def plot(self) -> Markup:
        """Both curves around the first step that differs; empty if they were not kept."""
        gap = self.gap
        if not gap or not gap.observed_curve:
            return Markup()
        curves = [
            figures.Curve(name, range(gap.start, gap.start + len(values[:99])), values[:99], *look)
            for name, values, look in [
                (self.source, gap.expected_curve, ("ink", "dashed")),
                (self.seen + " (not finite)" * (gap.observed is None), gap.observed_curve, ("red", "joined")),
            ]
        ]
        description = digest.gap_sentence(gap, self.source, self.seen)
        return figures.plot(description, curves, y_label=self.quantity, mark=gap.step)

    def reproduction(self) -> tuple[str, str]:
        """A script and nothing, or else a command and why there is no script."""
        try:
            if not (self.gap or self.inputs or self.example.status in ("error", "unsupported")):
                raise scripts.Inexpressible("these results hold no value to compare")
            return scripts.script(self.lookup, self.example, self.gap, self.source, self.inputs), ""
        except scripts.Inexpressible as why:
            return scripts.command(self.example), str(why)


def _side(lookup: Lookup, name: str, finding: Finding) -> Side:
    if finding.status == "unknown":
        return Side(name, "unknown", "no known rule fits")
    if finding.status in ("error", "unsupported"):
        return Side(name, finding.answer, finding.detail)
    if finding.is_recording:
        altered = lookup.results.recordings[finding.answer].altered
        return Side(name, "", "a step writes into its gradient" if altered else "")
    return Side(name, finding.answer, lookup.meaning(finding))


def _alters(lookup: Lookup, finding: Finding) -> bool:
    if finding.is_recording:
        return lookup.results.recordings[finding.answer].altered
    return (finding.kind, finding.answer) == ("inputs", "overwritten")


def _plainest(candidates: Sequence[Discrepancy]) -> Discrepancy:
    """The first, unless one of the next few has a script and it has none."""
    return next((each for each in candidates[:6] if not each.reproduction()[1]), candidates[0])


def of_cause(cause: Cause, comparison: Comparison, old: Lookup, new: Lookup) -> Discrepancy:
    """A change since the baseline."""
    findings, lead = [change.finding for change in cause.changes], cause.changes[0]
    targets = [finding.target for finding in findings]
    advice = _ADVICE.get(lead.kind, _ADVICE["changed"]).format(targets=digest.few(targets))
    sides = []
    if lead.old and lead.new:
        # A baseline has no formulas, so the old answer's comes from the new results.
        sides = [
            _side(old if lead.old.is_recording else new, "Before", lead.old),
            _side(new, "Now", lead.new),
        ]
    common = anchor("cause", cause.title, cause.waiver), cause.title, lead.sentence, advice, findings
    versions, candidates = digest.moved(comparison, targets), []
    for change in [change for change in cause.changes if change.finding.kind != AGREEMENT][:6] or [lead]:
        inputs = bool(change.old and change.new and _alters(old, change.old) != _alters(new, change.new))
        evidence = change.gap, "before", "now", inputs and not change.gap
        candidates.append(Discrepancy(*common, change.finding, new, versions, sides, *evidence))
    return _plainest(candidates)


def _parted(lookup: Lookup, split: Finding) -> tuple[Finding, Finding] | None:
    """For a path that disagrees, the finding that shows it and the first path's twin."""
    traits = lookup.traits(split)
    others = {f.path for f in traits.get(AGREEMENT, [])}
    named = [trait for trait in traits if trait != AGREEMENT and trait in split.detail]
    for trait in sorted(named, key=lambda trait: (split.detail.index(trait), -len(trait))):
        by_path = {f.path: f for f in traits[trait] if f.dtype == split.dtype}
        first = next((f for path, f in by_path.items() if path not in others), None)
        if first and split.path in by_path:
            return by_path[split.path], first
    return None


def _against(lookup: Lookup, finding: Finding, other: str = "") -> tuple[Gap | None, str]:
    """The finding's gap from the answer `other` or else from the nearest sound one, and that answer."""
    if other in finding.rivals:
        return finding.rivals[other], other
    if finding.status == "unknown":
        return finding.gap, next((name for name, gap in finding.rivals.items() if gap == finding.gap), "")
    return next(((gap, name) for name, gap in finding.rivals.items()), (None, ""))


def of_concern(concern: digest.Concern, lookup: Lookup) -> Discrepancy:
    """Something that needs attention in one run."""
    findings, candidates = concern.findings, []
    # An unknown momentum rule has both formulas to show, which an unknown family lacks.
    for finding in sorted(findings[:6], key=lambda f: f.kind == "family"):
        kind = finding.status if finding.status in _ADVICE else "fault"
        versions = lookup.release(finding.target, finding.environment)
        each = Discrepancy(
            anchor("concern", concern.title, findings[0].key, findings[0].environment),
            *(concern.title, concern.sentence, _ADVICE[kind], findings, finding, lookup, versions),
        )
        if finding.kind != AGREEMENT:
            each.gap, rival = _against(lookup, finding)
            each.source, each.inputs = f"{rival or 'the nearest rule'} expects", _alters(lookup, finding)
            each.sides = [_side(lookup, "Measured", finding)] * (kind != "error")
            each.sides += [
                Side("Not", name, lookup.meaning(finding, name)) for name in list(finding.rivals)[:4]
            ]
        elif pair := _parted(lookup, finding):
            each.sides = [_side(lookup, f"On {f.path}", f) for f in reversed(pair)]
            odd, sound = pair[::-1] if lookup.is_fault(pair[1]) and not lookup.is_fault(pair[0]) else pair
            each.example, each.advice = odd, _ADVICE["path"].format(path=f"“{sound.path}”")
            each.inputs = _alters(lookup, odd) != _alters(lookup, sound)
            gap = finding.gap if odd.is_recording else _against(lookup, odd, sound.answer)[0]
            each.gap, each.seen = None if each.inputs else gap, f"on {odd.path}"
            each.source = f"on {sound.path}" if odd.is_recording else "expected"
        candidates.append(each)
    return _plainest(candidates)


def of_answers(family: str, answers: Sequence[Sequence[Finding]], lookup: Lookup) -> Discrepancy:
    """A trait on which a family is divided. Each item of `answers` has the findings of one answer."""

    first = answers[0][0]
    sides = [_side(lookup, digest.few(lookup.holders(each, answers), 2), each[0]) for each in answers[:6]]
    sentence = lookup.question(first)
    is_fault = any(lookup.is_fault(findings[0]) for findings in answers)
    title = f"{first.trait}: {' or '.join(side.answer for side in sides)}"
    common = anchor("trait", family, first.trait), title, sentence, _ADVICE["fault" if is_fault else "choice"]
    candidates = []
    for findings in sorted(answers, key=lambda findings: not lookup.is_fault(findings[0]))[:2]:
        other = next(fs[0].answer for fs in answers if fs is not findings)
        for finding in sorted(findings, key=lambda f: (other not in f.rivals, ":" in f.target))[:3]:
            gap, rival = _against(lookup, finding, other)
            versions = lookup.release(finding.target, finding.environment)
            evidence = gap, f"{rival or 'the nearest rule'} expects", "measured", _alters(lookup, finding)
            candidates.append(Discrepancy(*common, [], finding, lookup, versions, sides, *evidence))
    return _plainest(candidates)
