"""Turns broken laws into the items that need attention: what goes wrong, how much, and how to avoid it."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from optconform.adapters import paths
from optconform.reports import summary
from optconform.reports.changes import Cause, Change
from optconform.reports.findings import LAW, Finding, option_text
from optconform.reports.model import Results, Target

from .laws import BROKEN, LAWS, VARIATIONS

_Symptom = Literal["raises", "nan", "frozen", "differs"]
_SIZES: dict[_Symptom, float] = {"nan": math.inf, "frozen": 1.0, "raises": 0.01}
"""As `Cause.size`, where it is not measured. An exception ranks low, because nobody can overlook it."""
_RESUMED_BY = {"state_dict": "`load_state_dict`", "last_epoch": "`last_epoch`", "deepcopy": "`copy.deepcopy`"}
_RESUME_ADVICE = {
    "last_epoch": "Resume with the scheduler's `load_state_dict`, and not with `last_epoch`.",
    "deepcopy": "Build a new optimizer, and copy the state with `load_state_dict`.",
}
_HALF_ADVICE = {
    "finite": "Keep the parameters in float32, or give an ε that the dtype can hold (1e-4 in float16).",
    "resume": "Keep the parameters in float32, or after loading put back the state that was in float32.",
}


class _Behaviour(NamedTuple):
    """What broken laws must share to be one item."""

    package: str
    kind: str
    law: str
    variations: tuple[str, ...]
    method: str
    """How the run was resumed."""
    symptom: _Symptom
    dtype: str
    only_on: tuple[str, ...]
    """The paths, unless it is broken on the default one, or on all."""


def causes(results: Results) -> list[Cause]:
    """An item for each behaviour of a framework or library that breaks a law, the most harmful first."""
    by_question: dict[tuple[int, str, str, str], list[Finding]] = defaultdict(list)
    measured_on: dict[tuple[int, str], set[str]] = defaultdict(set)
    for finding in results.findings:
        if finding.kind == LAW and finding.answer and finding.case.name in LAWS:
            by_question[finding.environment, finding.target, finding.case.name, finding.dtype].append(finding)
            measured_on[finding.environment, finding.target].add(finding.path)

    items: dict[_Behaviour, list[Finding]] = defaultdict(list)
    for (environment, name, law, dtype), on_paths in by_question.items():
        broken = [finding for finding in on_paths if finding.answer == BROKEN]
        if dtype != "float32":  # what is broken in float32 too has its item there
            in_float32 = by_question.get((environment, name, law, "float32"), [])
            explained = {finding.path for finding in in_float32 if finding.answer == BROKEN}
            broken = [finding for finding in broken if finding.path not in explained]
        if broken:
            target = results.targets.get(name) or Target("optimizer", "")
            items[_behaviour(broken[0], target, _only_on(broken, measured_on[environment, name]))] += broken
    found = [_cause(behaviour, findings) for behaviour, findings in items.items()]
    return sorted(found, key=lambda cause: (-cause.size, cause.title))


def _only_on(broken: Sequence[Finding], measured_on: set[str]) -> tuple[str, ...]:
    """The paths to which these findings are confined; empty if the path is not what matters."""
    names = tuple(finding.path for finding in broken)
    # An ε that the dtype cannot hold is one behaviour, although some kernels compute in a wider type.
    if broken[0].dtype == "float16" or "default" in names or set(names) == measured_on:
        return ()
    return names


def _behaviour(finding: Finding, target: Target, only_on: tuple[str, ...]) -> _Behaviour:
    events, symptom, variations = finding.case.events, _symptom(finding), _variations([finding])[:1]
    # What half precision does is the framework's doing, whichever library's optimizer it is.
    package = target.framework if finding.dtype != "float32" else target.library or target.framework
    method = str(events.get("resume", ""))
    return _Behaviour(
        package, target.kind, finding.case.name, variations, method, symptom, finding.dtype, only_on
    )


def _variations(findings: Sequence[Finding]) -> tuple[str, ...]:
    named = (name for finding in findings for name in finding.case.events.get("variations", ()))
    return tuple(name for name in dict.fromkeys(named) if name in VARIATIONS)


def _symptom(finding: Finding) -> _Symptom:
    gap = finding.gap
    if finding.failure or gap is None:
        return "raises"
    if gap.observed is None or None in gap.observed_curve:
        return "nan"
    after = slice(max(0, gap.step - gap.start - 1), None)
    stands_still = len(set(gap.observed_curve[after])) == 1 and len(set(gap.expected_curve[after])) > 2
    return "frozen" if stands_still else "differs"


def _size(finding: Finding) -> float:
    """As `Cause.size`."""
    return _SIZES.get(_symptom(finding), _share(finding))


def _share(finding: Finding) -> float:
    if finding.gap and finding.gap.share:
        return finding.gap.share
    return 0.0


def _effect(behaviour: _Behaviour, findings: Sequence[Finding]) -> str:
    is_schedule = behaviour.kind == "schedule"
    if behaviour.symptom == "raises":
        return f"it raises {textwrap.shorten(findings[0].detail, 100, placeholder=' …')}"
    if behaviour.symptom == "nan":
        return "the learning rate is not finite" if is_schedule else "parameters become NaN or infinite"
    if behaviour.symptom == "frozen":
        return "the learning rate stops changing" if is_schedule else "parameters stop moving"
    other = VARIATIONS[behaviour.variations[0]].compared_with if behaviour.variations else "of the other run"
    effect = f"{'learning rates' if is_schedule else 'updates'} differ from those {other}"
    percent = 100 * max(map(_share, findings))
    if not percent:  # the other run does not move, so there is nothing to take a share of
        return effect
    share = f"{percent:,.0f}%" if percent >= 10 else f"{percent:.2g}%"
    return f"{effect} by up to {share} of the peak" if is_schedule else f"{effect} by up to {share}"


def _when(behaviour: _Behaviour) -> str:
    words = [paths.when(behaviour.only_on)] if behaviour.only_on else []
    if behaviour.dtype != "float32":
        words.append(f"in {behaviour.dtype}")
    if behaviour.method:
        words.append(f"after resuming with {_RESUMED_BY.get(behaviour.method, f'`{behaviour.method}`')}")
    else:
        words.append(", or ".join(VARIATIONS[name].when for name in behaviour.variations))
    return ", ".join(words)


def _advice(behaviour: _Behaviour) -> str:
    if behaviour.dtype != "float32" and behaviour.law in _HALF_ADVICE:
        return _HALF_ADVICE[behaviour.law]
    if behaviour.method in _RESUME_ADVICE:
        return _RESUME_ADVICE[behaviour.method]
    if (behaviour.kind, behaviour.law) == ("schedule", "groups"):
        return "Give each group an optimizer and a scheduler of its own."
    advice = [VARIATIONS[name].advice for name in behaviour.variations]
    return paths.way_out(behaviour.only_on) or " ".join(advice)


def _what_it_needs(finding: Finding) -> str:
    needed = ", ".join(option_text(name, value) for name, value in finding.case.options.items())
    own = ", ".join(f"a group's own `{name}`" for name in finding.case.events.get("group", ()))
    needed = " and ".join(filter(None, [needed, own]))
    return f"{finding.target} only with {needed}." if needed else ""


def _affects(behaviour: _Behaviour, findings: Sequence[Finding]) -> str:
    who = [f"{VARIATIONS[name].affects}." for name in behaviour.variations]
    if behaviour.dtype != "float32":
        who.append(f"Only {behaviour.dtype} parameters: mixed precision keeps them in float32.")
    needs = dict.fromkeys(map(_what_it_needs, findings))
    sentences = [*who, *needs, paths.notes(behaviour.only_on), f"This breaks the law `{behaviour.law}`."]
    return " ".join(filter(None, sentences))


def _cause(behaviour: _Behaviour, findings: list[Finding]) -> Cause:
    findings = sorted(findings, key=lambda finding: (-_size(finding), -_share(finding), finding.target))
    changes = []
    for finding in findings:
        effect = _effect(behaviour, [finding])
        sentence = f"{_when(behaviour._replace(variations=_variations([finding])))}, {effect}"
        changes.append(Change("amiss", None, finding, sentence, finding.gap, effect, _size(finding)))
    behaviour = behaviour._replace(variations=_variations(findings))
    return Cause(
        who=summary.few(finding.target for finding in findings),
        what=f"{_when(behaviour)}, {_effect(behaviour, findings)}",
        changes=changes,
        size=changes[0].size,
        affects=_affects(behaviour, findings),
        advice=_advice(behaviour),
    )
