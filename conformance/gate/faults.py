"""What a target does wrong by itself: an unintended answer, a run that leaves its rule, or an error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optconform.adapters import paths
from optconform.probing.probes import HALF
from optconform.reference.traits import TRAITS
from optconform.reports import phrases, summary
from optconform.reports.model import AGREEMENT, Cause, Change, Finding, Gap, Results

NOT_FINITE, FROZEN = "parameters become NaN or infinite", "parameters do not move"


@dataclass(frozen=True)
class _Situation:
    """What a probe stands for in real training."""

    when: str = ""
    affects: str = ""
    advice: str = ""


_LOSS_SCALING = "Mixed-precision training with loss scaling."
_EMBEDDINGS = "Models with an embedding layer whose gradient is sparse."
_SITUATIONS = {
    ("overflow-step", "first-step"): _Situation(
        "when loss scaling skips the first step",
        "Mixed-precision training with loss scaling, where an overflow in the first step is common.",
    ),
    ("overflow-step", ""): _Situation("when loss scaling skips a step", _LOSS_SCALING),
    ("overflow-count", ""): _Situation("when loss scaling skips a step", _LOSS_SCALING),
    ("sparse-rows", ""): _Situation("with sparse gradients", _EMBEDDINGS),
    ("sparse-repeats", ""): _Situation(
        "when an embedding id repeats in a batch",
        "Models with an embedding layer: the more often a token repeats, the more its row is off.",
        "Make the embedding's gradient dense, or add up its repeated rows, before the optimizer gets it.",
    ),
    ("no-gradient", ""): _Situation("when a parameter gets no gradient", "Models with unused parameters."),
    ("step-count", ""): _Situation("when a parameter gets no gradient", "Models with unused parameters."),
    ("restore", ""): _Situation("after resuming from a checkpoint", "Runs that are resumed."),
    ("inputs", ""): _Situation(
        "", "Code that reads a gradient after the step, or goes on accumulating into it without clearing it."
    ),
    ("nesterov", ""): _Situation("with Nesterov momentum"),
    ("dampening", ""): _Situation("with dampening"),
    ("amsgrad", ""): _Situation("with AMSGrad"),
    ("weight-decay", ""): _Situation("with weight decay"),
    ("zero-momentum", ""): _Situation("when the momentum goes to 0 and back"),
    ("schedule-start", ""): _Situation("under a learning rate schedule"),
    ("confirmation", "large"): _Situation("for large tensors"),
    ("confirmation", "groups"): _Situation("with parameter groups"),
    ("confirmation", "all-options"): _Situation("with all its options on"),
    ("confirmation", "own-schedule"): _Situation("under its own schedule"),
}
"""By kind and case. A case that is not here has its kind's entry."""
_REPORT = "Avoid this case, and send the evidence in the report to its maintainers."
_IF_INTENDED = "If it is meant to follow the standard rule, this is a bug. If not, a baseline still gates it."


@dataclass(frozen=True)
class _Place:
    """The paths and dtypes to which a fault is confined. Empty means all on which the question was asked."""

    paths: tuple[str, ...]
    dtypes: tuple[str, ...]

    @property
    def words(self) -> str:
        on = paths.when(self.paths)
        dtypes = "half precision" if set(self.dtypes) == set(HALF) else summary.listed(self.dtypes)
        return f"{on} in {dtypes}".strip() if dtypes else on


def is_fault(finding: Finding, results: Results) -> bool:
    """Returns whether a finding needs attention by itself. An optimizer is free to follow no known rule."""
    if finding.kind not in TRAITS or finding.kind in (AGREEMENT, "law"):
        return finding.kind == "load" and finding.target not in results.selection
    if finding.status == "unknown":
        target = results.targets.get(finding.target)
        return bool(target and target.family)
    if finding.status == "error":
        return finding.failure not in ("hung", "stopped")  # those leave the run incomplete instead
    return finding.answer in TRAITS[finding.kind].faults


def causes(results: Results) -> list[Cause]:
    """Returns an item for each fault. Targets that show the same one share it."""
    alike: dict[tuple[str, str, _Place | None], list[tuple[_Place, list[Finding]]]] = {}
    for findings in summary.grouped(results.findings, lambda f: (f.target, f.environment)).values():
        for place, faulty in _faults_of_target(findings, results):
            symptom, is_named = _symptom(faulty[0]), faulty[0].status == "identified"
            # A named answer is one behaviour of a framework, however its targets name their paths.
            key = (symptom, faulty[0].kind, None) if is_named else (symptom, _when(faulty), place)
            alike.setdefault(key, []).append((place, faulty))
    return [_cause(members, results) for members in alike.values()]


def effect(gap: Gap | None) -> str:
    """Returns what a gap does to training."""
    if gap is None:
        return "updates differ"
    if gap.observed is None or None in gap.observed_curve:
        return NOT_FINITE
    if len(set(gap.observed_curve)) == 1 and len(set(gap.expected_curve)) > 1:
        return FROZEN
    return f"updates differ by up to {phrases.percentage(gap.share)}" if gap.share else "updates differ"


def _faults_of_target(
    findings: Sequence[Finding], results: Results
) -> Iterator[tuple[_Place, list[Finding]]]:
    """One target's faulty findings, joined where they have the same symptom in the same place."""
    joined: dict[tuple[str, _Place], list[Finding]] = {}
    for asked in summary.grouped(findings, lambda finding: finding.question).values():
        ran = [finding for finding in asked if finding.status != "unsupported"]
        faulty = [finding for finding in ran if is_fault(finding, results)]
        for symptom, own in summary.grouped(faulty, _symptom).items():
            on, dtypes = (tuple(sorted({getattr(f, field) for f in own})) for field in ("path", "dtype"))
            is_everywhere = set(on) == {finding.path for finding in ran}
            is_any_dtype = "float32" in dtypes or dtypes == ("",)
            place = _Place(() if is_everywhere else on, () if is_any_dtype else dtypes)
            joined.setdefault((symptom, place), []).extend(own)
    for (_, place), faulty in joined.items():
        yield place, faulty


def _gap(finding: Finding) -> Gap | None:
    """How far it is from what was intended."""
    return finding.gap if finding.status == "unknown" else next(iter(finding.rivals.values()), None)


def _symptom(finding: Finding) -> str:
    """What goes wrong, without its size."""
    if finding.failure:
        return f"it {phrases.outcome(finding)}: {finding.detail[:100]}"
    if finding.status == "identified":
        return TRAITS[finding.kind].answers[finding.answer]
    said = effect(finding.gap)
    return said if said in (NOT_FINITE, FROZEN) else "it leaves its own rule"


def _size(finding: Finding) -> float:
    gap = _gap(finding)
    sizes = {NOT_FINITE: math.inf, FROZEN: 1.0}
    return sizes.get(effect(gap), gap.share or 0.0) if gap else 0.0


def _situation(finding: Finding) -> _Situation:
    general = _SITUATIONS.get((finding.kind, ""), _Situation())
    return _SITUATIONS.get((finding.kind, finding.case.name), general)


def _when(findings: Sequence[Finding]) -> str:
    """The circumstances; empty if one of the findings needs none."""
    general = {finding.kind for finding in findings if not finding.case.name}
    telling = [finding for finding in findings if not finding.case.name or finding.kind not in general]
    whens = sorted({_situation(finding).when for finding in telling})
    return "" if "" in whens else ", or ".join(whens)


def _flags(finding: Finding, results: Results) -> str:
    """The flags that were on in the first probe that showed it."""
    options = results.scenarios.get(finding.scenario, {}).get("options")
    on = [name for name, value in options.items() if value is True] if isinstance(options, dict) else []
    return f"when {summary.listed(f'`{name}=True`' for name in on)}" if on else ""


def _cause(members: Sequence[tuple[_Place, list[Finding]]], results: Results) -> Cause:
    findings = sorted((f for _, own in members for f in own), key=lambda finding: -_size(finding))
    first, places = findings[0], list(dict.fromkeys(place for place, _ in members))
    changes = [_change(finding) for finding in findings]
    if first.failure:
        outcome = f"it {phrases.outcome(first)}"
    else:
        outcome = changes[0].effect or changes[0].sentence or effect(None)
    where = places[0].words if len(places) == 1 else ""
    when = _flags(first, results) if first.kind == "inputs" else _when(findings)
    situation = _situation(first) if when or first.status == "identified" else _Situation()
    confined = [path for place in places for path in place.paths]
    if situation.advice and first.status == "identified":
        advice = situation.advice
    else:
        advice = paths.way_out(confined) or (_IF_INTENDED if first.status == "unknown" else _REPORT)
    return Cause(
        who=summary.few(finding.target for _, own in members for finding in own),
        what=", ".join(filter(None, [where, when, outcome])),
        changes=changes,
        size=changes[0].size,
        affects=" ".join(filter(None, [situation.affects, *_who_else(members), paths.notes(confined)])),
        advice=advice,
    )


def _who_else(members: Sequence[tuple[_Place, list[Finding]]]) -> Iterator[str]:
    """The sentences that narrow a fault down, beyond its title."""
    by_place = summary.grouped(members, lambda member: member[0])
    for place, own in by_place.items():
        if place.dtypes and set(place.dtypes) <= set(HALF):
            yield "Models whose parameters are in half precision. Under autocast they stay in float32."
        if place.words and len(by_place) > 1:
            yield f"For {summary.few(findings[0].target for _, findings in own)}, only {place.words}."


def _change(finding: Finding) -> Change:
    gap, size = _gap(finding), _size(finding)
    said = _symptom(finding) if finding.status == "identified" else finding.detail if finding.failure else ""
    return Change("amiss", None, finding, said, gap, effect(gap) if size else "", size)
