"""The report's lists of every finding, of the laws, and of what was not measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import phrases, summary
from ..findings import LAW, NO_HARDWARE, Finding, TargetId
from ..lookup import Lookup


@dataclass(frozen=True)
class Answer:
    """One outcome of a question, with exactly the paths and dtypes that gave it."""

    text: str
    meaning: str
    places: str
    is_fault: bool
    link: str


@dataclass(frozen=True)
class Line:
    id: str
    title: str
    trait: str
    """Its name in files and waivers, where the title is not that."""
    answers: list[Answer]


@dataclass(frozen=True)
class Refusal:
    """Cases that targets could not express or refused, for one reason."""

    reason: str
    findings: list[Finding]


@dataclass(frozen=True)
class LawTable:
    names: list[str]
    """The laws that were tried."""
    rows: dict[TargetId, dict[str, list[Answer]]]
    """Each target's answers by law. Those that break one come first."""


def lines(lookup: Lookup, target_id: TargetId) -> Iterator[Line]:
    """Yields each listed question of a target."""
    for question, findings in lookup.targets[target_id].items():
        link = lookup.anchors.get((target_id, question))
        if link:
            title = phrases.topic(findings[0])
            is_plain = title == question.text or question.kind in ("recording", "default")
            yield Line(link, title, "" if is_plain else question.text, _answers(lookup, findings))


def _answers(lookup: Lookup, findings: Sequence[Finding]) -> list[Answer]:
    answers = []
    for text, own in summary.grouped(findings, phrases.outcome).items():
        first = own[0]
        meaning = lookup.meaning(first) if first.status == "identified" else first.detail[:160]
        places = "" if first.kind == "default" else phrases.places(own)
        answers.append(Answer(text, meaning, places, lookup.is_fault(first), lookup.link(first)))
    return answers


def laws(lookup: Lookup) -> LawTable:
    """Returns which laws hold for which target."""
    tried = [f for f in lookup.results.findings if f.kind == LAW and f.status != "unsupported"]
    by_target = summary.grouped(tried, lambda finding: finding.target_id)
    breaking = {finding.target_id for finding in tried if lookup.is_fault(finding)}
    rows = {}
    for target_id in sorted(by_target, key=lambda each: each not in breaking):
        by_law = summary.grouped(by_target[target_id], lambda finding: finding.case.name)
        rows[target_id] = {law: _answers(lookup, findings) for law, findings in by_law.items()}
    return LawTable(sorted({finding.case.name for finding in tried}), rows)


def refusals(lookup: Lookup) -> list[Refusal]:
    """Returns the reasons for `unsupported` findings: missing hardware, then the commonest."""
    refused = (finding for finding in lookup.results.findings if finding.status == "unsupported")
    by_reason = summary.grouped(refused, lambda finding: finding.detail[:140] or phrases.outcome(finding))
    found = [Refusal(reason, findings) for reason, findings in by_reason.items()]
    return sorted(found, key=lambda each: (each.findings[0].failure != NO_HARDWARE, -len(each.findings)))
