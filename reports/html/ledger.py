"""The report's lists of every finding, of the laws, and of what was not measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import phrases, summary
from ..findings import NO_HARDWARE, Finding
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


def lines(lookup: Lookup, target: str, environment: int) -> Iterator[Line]:
    """Yields each listed question of a target."""
    for question, findings in lookup.targets[target, environment].items():
        link = lookup.anchors.get((target, environment, question))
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


def laws(lookup: Lookup) -> tuple[list[str], dict[tuple[str, int], dict[str, list[Answer]]]]:
    """Returns the laws that were tried, and each target's answers: those that break one first."""
    tried = [f for f in lookup.results.findings if f.kind == "law" and f.status != "unsupported"]
    table = {}
    for place, own in summary.grouped(tried, lambda finding: (finding.target, finding.environment)).items():
        by_law = summary.grouped(own, lambda finding: finding.case.name)
        table[place] = {law: _answers(lookup, findings) for law, findings in by_law.items()}

    def holds(place: tuple[str, int]) -> bool:
        return not any(answer.is_fault for answers in table[place].values() for answer in answers)

    names = sorted({finding.case.name for finding in tried})
    return names, {place: table[place] for place in sorted(table, key=holds)}


def refusals(lookup: Lookup) -> list[Refusal]:
    """Returns the reasons for `unsupported` findings: missing hardware, then the commonest."""
    refused = (finding for finding in lookup.results.findings if finding.status == "unsupported")
    by_reason = summary.grouped(refused, lambda finding: finding.detail[:140] or phrases.outcome(finding))
    found = [Refusal(reason, findings) for reason, findings in by_reason.items()]
    return sorted(found, key=lambda each: (each.findings[0].failure != NO_HARDWARE, -len(each.findings)))
