"""Each target's update rule, in a line."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import phrases
from .findings import Finding, TargetId
from .lookup import Lookup

MOMENTUM_RULES = {"rule-1": "rule 1", "rule-2": "rule 2"}
_MOST_ROWS = 60
"""With more targets than this, those that are only recorded get no row."""
_ANSWER_WORDS = {
    "momentum-rule": {answer: f"momentum {name}" for answer, name in MOMENTUM_RULES.items()},
    "bias-correction": {
        "none": "no bias correction",
        "first-moment": "corrects only the first moment",
        "second-moment": "corrects only the second moment",
    },
    "epsilon": {
        "outside-root": "ε outside the root",
        "inside-root": "ε inside the root",
        "before-correction": "ε before bias correction",
        "inside-maximum": "ε inside the maximum",
        "outside-maximum": "ε outside the maximum",
        "none": "no ε",
    },
    "weight-decay": {
        "coupled": "L2 weight decay",
        "decoupled-before": "decoupled weight decay",
        "decoupled-after": "decoupled weight decay after the step",
        "decoupled-unscaled": "weight decay not scaled by the learning rate",
        "ignored": "ignores weight decay",
    },
    "momentum-schedule": {
        "slow": "momentum grows slowly",
        "fast": "momentum grows fast",
        "constant": "constant momentum",
    },
    "initial-accumulator": {"0.1": "accumulator starts at 0.1", "1": "accumulator starts at 1"},
    "boundary": {"at-boundary": "switches at the boundary", "after-boundary": "switches one step after it"},
    "past-end": {"holds": "holds past its end", "runs-on": "runs on past its end"},
    "period-multiplier": {"1": "equal periods", "2": "doubling periods"},
    "warm-up-count": {"included": "warm-up counts as decay steps", "added": "warm-up adds to decay steps"},
    "cycle-timing": {"a-step-early": "peaks a step early"},
    "staircase": {"smooth": "smooth", "stairs": "in stairs"},
}
"""The answers that tell the members of a family apart, with their words."""


@dataclass(frozen=True)
class RuleRow:
    """One target's rule, on its first path."""

    target: str
    environment: int
    release: str
    family: str
    """Empty if none was identified."""
    rule: str
    """In words. It is never empty."""
    momentum_rule: str
    """`rule-1`, `rule-2`, or empty."""
    matching_runs: str
    """How many test runs with everyday values the rule predicted, as in "28 of 30"; empty if none ran."""

    @property
    def target_id(self) -> TargetId:
        return TargetId(self.target, self.environment)


def rows(lookup: Lookup) -> list[RuleRow]:
    """Returns a row for each target: SGD first, then other optimizers, schedules, and the unidentified."""
    results, found = lookup.results, []
    is_few = len(lookup.targets) <= _MOST_ROWS
    for (name, environment), questions in lookup.targets.items():
        findings = [finding for own in questions.values() for finding in own]
        first = _deciding(findings)
        if is_few or first or name in results.selection or name in results.outlines:
            found.append(_row(lookup, findings, first, lookup.release(name, environment)))
    return sorted(found, key=lambda row: (_rank(row), row.family, row.target))


def _deciding(findings: Sequence[Finding]) -> Finding | None:
    """The first finding that says what the target is. A probe that it refuses says nothing of its rule."""
    asked = [f for f in findings if f.kind in ("family", "shape", "load")]
    answered = [f for f in asked if not f.failure]
    if not answered and any(f.recording for f in findings):
        return next((f for f in asked if f.status == "error"), None)
    return next(iter(answered or asked), None)


def _rank(row: RuleRow) -> int:
    if row.family == "sgd":
        return 0
    if row.matching_runs:  # only an optimizer with a rule has test runs
        return 1
    return 2 if row.family else 3


def _row(lookup: Lookup, findings: Sequence[Finding], first: Finding | None, release: str) -> RuleRow:
    name, environment = findings[0].target, findings[0].environment
    family, momentum_rule, outline = "", "", lookup.results.outlines.get(name)
    if first and first.status == "identified":
        family = first.case.name if first.kind == "shape" else first.answer
        answers = _answers(first, findings)
        momentum_rule = answers["momentum-rule"].answer if "momentum-rule" in answers else ""
        words = [f"{family} schedule" if first.kind == "shape" else phrases.family(family)]
        for kind in ["momentum-rule"] if family == "sgd" else _ANSWER_WORDS:
            if kind in answers:
                words.append(_answer_words(answers[kind]))
        rule = ", ".join(filter(None, words))
    elif first:
        rule = "could not be loaded" if first.kind == "load" else phrases.outcome(first)
    elif outline:
        rule = outline.summary
    else:
        rule = "no named rule; recorded" if any(f.recording for f in findings) else "not measured"
    runs = [f.status for f in findings if f.kind == "confirmation" and f.status != "unsupported"]
    matching = f"{runs.count('identified')} of {len(runs)}" if runs else ""
    return RuleRow(name, environment, release, family, rule, momentum_rule, matching)


def _answers(first: Finding, findings: Sequence[Finding]) -> dict[str, Finding]:
    """By kind, the finding on the path and case of `first`. Another dtype may settle an open one."""
    alongside = [
        f for f in findings if f.path == first.path and f.case == first.case and f.kind in _ANSWER_WORDS
    ]
    answers = {finding.kind: finding for finding in alongside if finding.dtype == first.dtype}
    for finding in alongside:
        known = answers.get(finding.kind)
        if finding.status == "identified" and (not known or known.status == "indistinguishable"):
            answers[finding.kind] = finding
    return answers


def _answer_words(finding: Finding) -> str:
    if finding.status == "identified":
        return _ANSWER_WORDS[finding.kind].get(finding.answer, "")
    if finding.status == "unknown":
        return f"unknown {phrases.subject(finding.kind)}"
    if finding.kind == "momentum-rule" and finding.status == "indistinguishable":
        return "fits both momentum rules"
    return ""


def followers(described: Sequence[RuleRow], answer: str) -> list[str]:
    """Returns the targets that follow a momentum rule."""
    return sorted({row.target for row in described if row.momentum_rule == answer})
