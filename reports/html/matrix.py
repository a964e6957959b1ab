"""Each family's table of traits and defaults, with a column for each framework and release."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import families, phrases, summary
from ..findings import Finding, TargetId
from ..lookup import Lookup, anchor
from ..rules import MOMENTUM_RULES
from . import cards


@dataclass(frozen=True)
class CellAnswer:
    """One answer in a cell."""

    answer: str
    meaning: str
    who: str
    """Which of the column's targets give it, where the cell has several answers."""
    link: str
    tone: str


@dataclass(frozen=True)
class TopicRow:
    id: str
    title: str
    question: str
    cells: list[list[CellAnswer]]
    keywords: str
    card: cards.Card | None


@dataclass(frozen=True)
class Column:
    title: str
    note: str
    members: list[TargetId]


@dataclass(frozen=True)
class Matrix:
    title: str
    columns: list[Column]
    divided: list[TopicRow]
    """The rows with several answers."""
    agreed: list[TopicRow]


def matrices(lookup: Lookup) -> list[Matrix]:
    return [_matrix(lookup, family) for family in families.families(lookup)]


def _matrix(lookup: Lookup, family: families.FamilyTopics) -> Matrix:
    by_heading = summary.grouped(
        family.members, lambda member: (_origin(lookup, member.target), lookup.release(*member))
    )
    columns = []
    for origin, release in sorted(by_heading, key=summary.natural_order):
        members = by_heading[origin, release]
        names = list(dict.fromkeys(member.target for member in members))
        if len(names) == 1 and (len(by_heading) < 4 or names[0] == origin):
            columns.append(Column(names[0], release, members))
        else:
            note = f"{release}: {summary.few(_short(lookup, name) for name in names)}"
            columns.append(Column(origin, note, members))
    matrix = Matrix(family.title, columns, [], [])
    for topic in family.topics:
        row = _row(lookup, topic, family.title, columns)
        if len(topic.answers) > 1:
            matrix.divided.append(row)
        else:
            matrix.agreed.append(row)
    return matrix


def _row(lookup: Lookup, topic: families.Topic, family: str, columns: Sequence[Column]) -> TopicRow:
    tones = {}  # the class in style.css that colours each answer, where there are several
    if len(answers := topic.answers) > 1:
        tones = {answer: answer if answer in MOMENTUM_RULES else f"a{i}" for i, answer in enumerate(answers)}
    by_member = summary.grouped(topic.findings, lambda finding: finding.target_id)
    cells = []
    for column in columns:
        findings = [finding for member in column.members for finding in by_member.get(member, [])]
        cells.append(list(_cell(lookup, findings, tones)))
    keywords = dict.fromkeys(word for finding in topic.findings for word in (finding.target, finding.trait))
    return TopicRow(
        id=anchor("row", family, topic.title),
        title=topic.title,
        question="" if topic.is_default else lookup.wording(topic.findings[0]),
        cells=cells,
        keywords=" ".join(keywords),
        card=cards.of_topic(topic, family, lookup) if len(answers) > 1 and not topic.is_default else None,
    )


def _origin(lookup: Lookup, name: str) -> str:
    """The heading under which a target stands: its library, its framework's prefix, or its own name."""
    target = lookup.results.targets[name]
    if target.library:
        return target.library
    return target.prefix if target.prefix and name.startswith(target.prefix + ".") else name


def _short(lookup: Lookup, name: str) -> str:
    """A target's name under its heading."""
    return lookup.results.targets[name].attribute or name.removeprefix(_origin(lookup, name) + ".")


def _cell(lookup: Lookup, findings: Sequence[Finding], tones: dict[str, str]) -> Iterator[CellAnswer]:
    decided = [finding for finding in findings if finding.status != "indistinguishable"]
    answers = summary.grouped(decided or findings[:1], phrases.outcome)
    for answer, own in sorted(answers.items()):
        rivals = [finding for other in answers.values() if other is not own for finding in other]
        first = own[0]
        meaning = first.case.name if first.kind == "default" else lookup.meaning(first)
        tone = "bad" if lookup.is_fault(first) else tones.get(answer, "")
        yield CellAnswer(
            answer, meaning, _who(lookup, own, rivals) if rivals else "", lookup.link(first), tone
        )


def _who(lookup: Lookup, findings: Sequence[Finding], rivals: Sequence[Finding]) -> str:
    """The targets of `findings`, with the paths of those that are among `rivals` too."""
    divided = {rival.target for rival in rivals}
    by_target = summary.grouped(findings, lambda finding: finding.target)

    def paths(target: str) -> str:
        return (
            f" on {summary.few(finding.path for finding in by_target[target])}" if target in divided else ""
        )

    if len(divided | by_target.keys()) == 1:
        return paths(findings[0].target).strip()
    by_paths = summary.grouped(by_target, paths)
    return "; ".join(
        summary.few(_short(lookup, name) for name in names) + on for on, names in by_paths.items()
    )
