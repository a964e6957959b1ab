"""What a target does wrong by itself: an unintended answer, a run that leaves its rule, or an error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optconform.adapters import paths
from optconform.probing.probes import HALF
from optconform.reference.traits import TRAITS
from optconform.reports import phrases, summary
from optconform.reports.changes import Cause, Change
from optconform.reports.findings import AGREEMENT, Case, Finding, Gap
from optconform.reports.model import Results

from .difference import FROZEN, effect_of
from .wording import Situation, of_case, situation_of

_REPORT = "Avoid this case, and send the evidence in the report to its maintainers."
_DEBUG = "The report has a script or a command that repeats it, to debug it with."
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
    effect, size = effect_of(finding.gap)
    return effect if size in (math.inf, FROZEN) else "it leaves its own rule"


def _size(finding: Finding) -> float:
    return _change(finding).size


def _when(findings: Sequence[Finding]) -> str:
    """The circumstances; empty if one of the findings needs none."""
    general = {finding.kind for finding in findings if not finding.case.name}
    telling = [finding for finding in findings if not finding.case.name or finding.kind not in general]
    whens = sorted({situation_of(finding).when for finding in telling})
    return "" if "" in whens else ", or ".join(whens)


def _when_it_raises(findings: Sequence[Finding], results: Results) -> str:
    """The plainest case in which it does."""
    first = min(findings, key=lambda finding: len(finding.case.options) + len(finding.case.events))
    if first.kind == "load":
        return "when it is loaded"
    if first.kind == "recording":
        return of_case(first.case)
    stored = results.scenarios.get(first.scenario, {}).get("options")
    options = stored if isinstance(stored, dict) else {}
    plain = {name: value for name, value in options.items() if not isinstance(value, dict)}
    return of_case(Case(options=plain)) if plain else "in a plain step"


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
        outcome = changes[0].effect or changes[0].sentence or "updates differ"
    if first.status == "unknown" and changes[0].size not in (math.inf, FROZEN):
        outcome += " from the standard rule that it otherwise follows"
    where = places[0].words if len(places) == 1 else ""
    when = _flags(first, results) if first.kind == "inputs" else _when(findings)
    if first.failure and not when:
        when = _when_it_raises(findings, results)
    situation = situation_of(first) if when or first.status == "identified" else Situation()
    confined = [path for place in places for path in place.paths]
    if situation.advice and first.status == "identified":
        advice = situation.advice
    else:
        advice = paths.way_out(confined) or _general_advice(first, results)
    return Cause(
        who=summary.few(finding.target for _, own in members for finding in own),
        what=", ".join(filter(None, [where, when, outcome])),
        changes=changes,
        size=changes[0].size,
        affects=" ".join(filter(None, [situation.affects, *_who_else(members), paths.notes(confined)])),
        advice=advice,
    )


def _general_advice(finding: Finding, results: Results) -> str:
    target = results.targets.get(finding.target)
    if finding.status == "unknown":
        return _IF_INTENDED
    is_own = not target or not (target.prefix or target.library)
    return _DEBUG if is_own else _REPORT


def _who_else(members: Sequence[tuple[_Place, list[Finding]]]) -> Iterator[str]:
    """The sentences that narrow a fault down, beyond its title."""
    by_place = summary.grouped(members, lambda member: member[0])
    for place, own in by_place.items():
        if place.dtypes and set(place.dtypes) <= set(HALF):
            yield "Models whose parameters are in half precision. Under autocast they stay in float32."
        if place.words and len(by_place) > 1:
            yield f"For {summary.few(findings[0].target for _, findings in own)}, only {place.words}."


def _change(finding: Finding) -> Change:
    gap = _gap(finding)
    said = _symptom(finding) if finding.status == "identified" else finding.detail if finding.failure else ""
    return Change("amiss", None, finding, said, gap, *effect_of(gap, finding.status == "identified"))
