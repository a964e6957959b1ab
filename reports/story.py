"""What every rendering says, and in which order: the verdict, then what is wrong, worst first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from . import families, phrases, rules, summary
from .changes import Cause, Upgrade
from .comparison import Comparison
from .findings import LAW, Finding
from .lookup import Lookup
from .model import Results
from .outline import Outline
from .recipe import OPTIMIZER_SEPARATOR

Tone = Literal["good", "warn", "bad", "plain"]

_MOST_TO_CONTRAST = 4
"""Someone who names no more targets than this wants to know how they differ."""
_MOST_OUTLINES = 3
_MOST_GROUPS = 6


@dataclass(frozen=True)
class Banner:
    """The verdict, in a word and in a sentence."""

    tone: Tone
    word: str
    headline: str


@dataclass(frozen=True)
class Item:
    """A point and the lines that explain it. Within a line, an indented one is a command."""

    title: str
    lines: list[str] = field(default_factory=list)
    targets: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Section:
    title: str
    tone: Tone
    items: list[Item]
    fails: bool = False
    """Whether these items make the command exit 1."""


@dataclass(frozen=True)
class Story:
    verdict: Banner
    versions: list[str]
    """Those that moved come first."""
    moved: list[str]
    covered: str
    """What a comparison covered, or which laws held in a run."""
    not_checked: list[str]
    rules: list[rules.RuleRow]
    sections: list[Section]
    accept: str
    """The command that accepts the changes, if there is any to accept."""


def tell(results: Results, comparison: Comparison | None = None) -> Story:
    """Returns the story of a run, or of its comparison with an earlier one."""
    lookup = Lookup(results, most=0)
    described = rules.rows(lookup)
    unfinished = Section("Could not finish", "bad", [Item(problem) for problem in results.problems])
    moved: list[str] = []
    accept = ""
    if comparison:
        moved, others = summary.compared_releases(comparison)
        versions, covered, sections = moved + others, comparison.covered, _of_comparison(comparison)
        if comparison.exit_status == 1 and not results.problems:
            accept = comparison.accept
    else:
        versions, covered, sections = (
            summary.releases(results),
            _laws_that_hold(lookup),
            _of_run(lookup, described),
        )
    return Story(
        verdict=_verdict(results, comparison, described),
        versions=versions,
        moved=moved,
        covered=covered,
        not_checked=comparison.not_covered if comparison else [item.title for item in _not_checked(results)],
        rules=described,
        sections=[section for section in (unfinished, *sections) if section.items],
        accept=accept,
    )


def _verdict(results: Results, comparison: Comparison | None, described: Sequence[rules.RuleRow]) -> Banner:
    if comparison:
        return _comparison_verdict(comparison)
    if not _measured(results):
        return Banner("bad", "Incomplete", "Nothing was measured.")
    upgrades = [upgrade for upgrade in results.upgrades if upgrade.causes]
    if upgrades:
        causes = [cause for upgrade in upgrades for cause in upgrade.causes]
        steps = "; ".join(upgrade_title(results, upgrade) for upgrade in upgrades[:3])
        more = f"; and {len(upgrades) - 3} more" if len(upgrades) > 3 else ""
        headline = f"The versions differ: behaviour changed in {_changes(causes)} ({steps}{more})."
    else:
        headline = _run_headline(results, described)
    if results.problems:
        return Banner("bad", "Incomplete", f"The run is incomplete. {headline}")
    if upgrades:
        return Banner("warn", "Versions differ", headline)
    if results.concerns:
        return Banner("warn", "Needs attention", headline)
    return Banner("good", "Complete", headline)


def upgrade_title(results: Results, upgrade: Upgrade) -> str:
    """Returns the releases on each side of an upgrade."""
    old, new = results.environments[upgrade.old], results.environments[upgrade.new]
    return ", ".join(summary.moves(old.versions, new.versions)) or f"Python {old.python} → {new.python}"


def _comparison_verdict(comparison: Comparison) -> Banner:
    is_incomplete = bool(comparison.new.problems)
    if comparison.accepted and comparison.failures:
        return Banner("warn", "Accepted", f"Behaviour changed in {_changes(comparison.failures)}: accepted.")
    if not comparison.compared:
        return Banner("bad", "Incomplete", "Nothing could be compared.")
    if comparison.failures:
        ending = ", and the run is incomplete." if is_incomplete else "."
        return Banner("bad", "Changed", f"Behaviour changed in {_changes(comparison.failures)}{ending}")
    if is_incomplete:
        headline = "The run is incomplete; what could be compared did not change."
        return Banner("bad", "Incomplete", headline)
    both = {f.target for f in comparison.old.findings} & {f.target for f in comparison.new.findings}
    if comparison.waived:
        waived = summary.count(len(comparison.waived), "waived change")
        return Banner("good", "Passed", f"Nothing changed in {_named(both)}, apart from {waived}.")
    return Banner("good", "Unchanged", f"Nothing changed in {_named(both)}.")


def _run_headline(results: Results, described: Sequence[rules.RuleRow]) -> str:
    parts = []
    for answer, name in rules.MOMENTUM_RULES.items():
        targets = rules.followers(described, answer)
        if len(targets) == 1:
            parts.append(f"{targets[0]} follows momentum {name}")
        elif targets:
            who = summary.listed(targets) if len(targets) == 2 else len(targets)
            parts.append(f"{who} follow momentum {name}")
    measured = _measured(results)
    total = summary.count(len(measured), "target") if parts else _named(measured)  # each name only once
    if len(results.concerns) > 1:
        parts.append(f"{len(results.concerns)} things need attention")
    elif results.concerns:
        parts.append("1 thing needs attention")
    elif not results.problems:
        parts.append("nothing needs attention")
    return f"Measured {total}: {'; '.join(parts)}." if parts else f"Measured {total}."


def _measured(results: Results) -> set[str]:
    """The targets of which more is known than that they do not load."""
    return {finding.target for finding in results.findings if finding.kind != "load"}


def _laws_that_hold(lookup: Lookup) -> str:
    tried = (f for f in lookup.results.findings if f.kind == LAW and f.status in ("identified", "error"))
    by_law = summary.grouped(tried, lambda finding: finding.case.name)
    held = sorted(phrases.law(law) for law, own in by_law.items() if not any(map(lookup.is_fault, own)))
    return f"Consistency laws that held wherever they could be tried: {', '.join(held)}." if held else ""


def _named(targets: Iterable[str]) -> str:
    names = sorted({target.partition(OPTIMIZER_SEPARATOR)[0] for target in targets})
    return summary.listed(names) if len(names) in (1, 2) else summary.count(len(names), "target")


def _targets(cause: Cause) -> frozenset[str]:
    return frozenset(finding.target for finding in cause.findings)


def _changes(causes: Sequence[Cause]) -> str:
    targets = {target for cause in causes for target in _targets(cause)}
    return f"{_named(targets)}, in {summary.count(len(causes), 'way')}"


def details(cause: Cause) -> list[str]:
    """Returns the sentences about a cause's plainest example that its title does not already have."""
    said, lines = cause.what.lower(), []
    for change in cause.changes[:1]:
        for text in (change.sentence, change.effect):
            if text and text.lower().rstrip(".") not in said:
                lines.append(summary.sentence(text))
                said += " " + text.lower()
    return lines


def _item(cause: Cause) -> Item:
    targets = _targets(cause)
    is_named = all(target in cause.who or target in cause.affects for target in targets)
    labelled = {
        "Affects": cause.affects,
        "Targets": "" if is_named or len(targets) < 5 else summary.few(sorted(targets), 24),
        "Reason": cause.waiver,
        "To do": "" if cause.waiver else cause.advice,
    }
    lines = [f"{label}: {text}" for label, text in labelled.items() if text]
    return Item(cause.title, details(cause) + lines, targets)


def _of_comparison(comparison: Comparison) -> list[Section]:
    changes = [_item(cause) for cause in comparison.failures]
    concerns = [Item(cause.title, [], _targets(cause)) for cause in comparison.new.concerns]
    if comparison.accepted:
        first = Section("Accepted", "warn", changes)
    else:
        first = Section("Changed", "bad", changes, fails=comparison.exit_status == 1)
    return [
        first,
        Section("Waived", "plain", [_item(cause) for cause in comparison.waived]),
        Section("Waivers that match nothing", "warn", [Item(waiver) for waiver in comparison.stale_waivers]),
        Section("Not checked", "warn", [Item(part) for part in comparison.not_covered]),
        Section("Notices", "plain", [Item(cause.title, [], _targets(cause)) for cause in comparison.notices]),
        Section("Needs attention, but does not fail the check", "plain", concerns),
    ]


def _of_run(lookup: Lookup, described: Sequence[rules.RuleRow]) -> list[Section]:
    results = lookup.results
    upgrades = [
        Section(f"Changed with {upgrade_title(results, upgrade)}", "warn", list(map(_item, upgrade.causes)))
        for upgrade in results.upgrades
    ]
    outlines = [_outline(target, outline) for target, outline in results.outlines.items()]
    is_contrast = len(results.environments) == 1 and 1 < len(described) <= _MOST_TO_CONTRAST
    return [
        *upgrades,
        Section("Needs attention", "warn", [_item(cause) for cause in results.concerns]),
        Section("Not checked", "warn", _not_checked(results)),
        Section("What it sets up", "plain", outlines if len(outlines) <= _MOST_OUTLINES else []),
        Section("Where they differ", "plain", list(_contrasts(lookup)) if is_contrast else []),
    ]


def _not_checked(results: Results) -> list[Item]:
    return [
        Item(f"{target}: {part}", [], frozenset([target]))
        for target, outline in results.outlines.items()
        for part in outline.not_checked
    ]


def _outline(target: str, outline: Outline) -> Item:
    lines = [f"{name}: {text}" for name, text in outline.facts.items()]
    for row in outline.groups[:_MOST_GROUPS]:
        cells = [f"{heading}: {cell}" for heading, cell in zip(outline.columns, row, strict=False) if cell]
        lines.append(summary.sentence("; ".join(cells)))
    if len(outline.groups) > _MOST_GROUPS:
        lines.append(
            f"… and {summary.count(len(outline.groups) - _MOST_GROUPS, 'more group')}, in the report"
        )
    return Item(f"{target}: {outline.summary}", lines, frozenset([target]))


def _contrasts(lookup: Lookup) -> Iterator[Item]:
    """The plain traits and the defaults on which members of a family differ."""
    for family in families.families(lookup):
        for topic in family.topics:
            answers = list(topic.answers.values())
            is_by_target = len({frozenset(finding.target for finding in own) for own in answers}) > 1
            if topic.is_plain and is_by_target and not any(lookup.is_fault(own[0]) for own in answers):
                yield Item(topic.title, [_held_answer(lookup, own, answers) for own in answers])


def _held_answer(lookup: Lookup, own: list[Finding], answers: list[list[Finding]]) -> str:
    rivals = [finding for other in answers if other is not own for finding in other]
    return f"{summary.few(lookup.holders(own, rivals))}: {lookup.meaning(own[0]) or phrases.outcome(own[0])}"
