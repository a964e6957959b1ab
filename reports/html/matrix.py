"""The report's tables: traits against frameworks and against versions, and each target's findings."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .. import summary
from ..lookup import Lookup, anchor
from ..model import AGREEMENT, MEASURED, NO_HARDWARE, Finding, Recording
from .discrepancies import Discrepancy, of_answers
from .momentum import RULES

_NOT_TRAITS = ("recording", "default", "family", "shape", "load", "path", "confirmation", AGREEMENT)
_FIRST = ("sgd", "adam", "rmsprop")
_SPELLINGS = {"sgd": "SGD", "rmsprop": "RMSprop", "nadam": "NAdam"}
Key = TypeVar("Key", bound=Hashable)


def grouped(findings: Iterable[Finding], key: Callable[[Finding], Key]) -> dict[Key, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[key(finding)].append(finding)
    return groups


@dataclass(frozen=True)
class Entry:
    """One answer in a cell. `note` says who gives it, where the cell has several."""

    answer: str
    note: str
    link: str
    tone: str
    meaning: str


@dataclass(frozen=True)
class Row:
    id: str
    title: str
    note: str
    cells: list[list[Entry]]
    keywords: str
    """What the filter finds it by, beside its text."""
    discrepancy: Discrepancy | None = None


@dataclass(frozen=True)
class Matrix:
    """`columns` has a name and a note for each."""

    title: str
    columns: list[tuple[str, str]]
    divided: list[Row]
    agreed: list[Row]


def _said(finding: Finding) -> str:
    return finding.status if finding.status in ("unknown", "error") or finding.recording else finding.outcome


def _namespace(target: str) -> str:
    match = re.match(r"tf\.compat\.v1|tf\.keras|\w+(?=\.)", target)
    return match[0] if match and not re.search(r"[:/\\]|\.m$", target) else target


def _short(target: str) -> str:
    """A target's name within its namespace."""
    return re.sub(
        r"^\.(optim\.|optimizers\.|train\.)?(lr_scheduler\.|schedules\.)?",
        "",
        target.removeprefix(_namespace(target)),
    )


def families(lookup: Lookup) -> list[Matrix]:
    """A matrix for each family, the most used first."""
    targets = lookup.results.targets

    def family(finding: Finding) -> tuple[bool, str]:
        target = targets[finding.target]
        return (
            (True, finding.trait.partition(":")[2]) if target.kind == "schedule" else (False, target.family)
        )

    named = (
        f
        for f in lookup.results.findings
        if f.status in MEASURED and f.kind not in _NOT_TRAITS and f.target in targets
    )
    found = sorted(
        grouped(named, family).items(),
        key=lambda item: (item[0][0], (*_FIRST, item[0][1]).index(item[0][1]), item[0]),
    )
    return [_matrix(lookup, name, schedule, findings) for (schedule, name), findings in found if name]


def _matrix(lookup: Lookup, name: str, schedule: bool, findings: list[Finding]) -> Matrix:
    title = _SPELLINGS.get(name, name.capitalize().replace(",", ", ")) + " schedules" * schedule
    place = {(f.target, f.environment): "" for f in findings}
    column = {key: (_namespace(key[0]), lookup.release(*key)) for key in place}
    members = {
        c: [t for (t, _), at in column.items() if at == c] for c in sorted(set(column.values()), key=_natural)
    }
    rows, plain = [], {(f.target, f.environment, f.trait, f.answer) for f in findings}
    for trait, own in sorted(grouped(findings, lambda f: f.trait).items()):
        kind, decided = own[0].kind, [f for f in own if f.status != "indistinguishable"]
        if (
            trait != kind
            and not schedule
            and all((f.target, f.environment, kind, f.answer) in plain for f in decided)
        ):
            continue  # a case that only repeats its trait
        answers = sorted(grouped(decided, _said).items())
        tones = {answer: answer if answer in RULES else f"a{i}" for i, (answer, _) in enumerate(answers)}
        tones = tones if len(answers) > 1 else {}
        cells = grouped(own, lambda f: column[f.target, f.environment])
        rows.append(
            Row(
                anchor("row", title, trait),
                kind if schedule else trait,
                lookup.question(own[0]),
                [list(_cell(lookup, cells.get(c, []), tones)) for c in members],
                " ".join(dict.fromkeys(f.target for f in own)),
                of_answers(title, [each for _, each in answers], lookup) if tones else None,
            )
        )
    rows.sort(key=lambda row: row.title != "momentum-rule")
    heads = [
        (names[0], release)
        if len(set(names)) == 1 and (len(members) < 4 or names[0] == space)
        else (space, f"{release}: {summary.few(map(_short, names))}")
        for (space, release), names in members.items()
    ]
    return Matrix(title, heads, [r for r in rows if r.discrepancy], [r for r in rows if not r.discrepancy])


def _natural(words: Sequence[str]) -> list[str]:
    """A key under which version 2.9 comes before 2.10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(9), word) for word in words]


def _cell(lookup: Lookup, findings: list[Finding], tones: dict[str, str]) -> Iterator[Entry]:
    decided = [f for f in findings if f.status != "indistinguishable"]
    answers = grouped(decided or findings, _said)
    for answer, own in sorted(answers.items()):
        note = ""
        if len(answers) > 1:
            others = {f.target for each in answers.values() if each is not own for f in each}
            several, by_paths = len({f.target for f in findings}) > 1, defaultdict(list)
            for target, each in grouped(own, lambda f: f.target).items():
                paths = f" on {summary.few(f.path for f in each)}" * (target in others)
                by_paths[paths].append(_short(target) * several)
            note = "; ".join(summary.few(names) + paths for paths, names in by_paths.items())
        said = answer if decided else "indistinguishable"
        yield Entry(said, note, *_look(lookup, own[0], tones.get(answer, "")))


def _look(lookup: Lookup, finding: Finding, tone: str) -> tuple[str, str, str]:
    """The link, tone and meaning of an `Entry`."""
    return lookup.link(finding), "bad" if lookup.is_fault(finding) else tone, lookup.meaning(finding)


def _alike(a: Recording, b: Recording) -> bool:
    if (a.columns, a.stride, a.altered, len(a.values)) != (b.columns, b.stride, b.altered, len(b.values)):
        return False
    x, y = a.table(), b.table()
    with np.errstate(invalid="ignore"):
        far = np.abs(x - y)[:, :-1] > np.minimum(x, y)[:, -1:]
    return not far.any() and (np.isfinite(x) == np.isfinite(y)).all()


def _behaviours(lookup: Lookup, findings: Sequence[Finding]) -> list[str]:
    """A name for what each finding says. Recordings that differ only by rounding share a letter."""
    recordings, kinds, names = lookup.results.recordings, list[Recording](), []
    for finding in findings:
        if finding.recording:
            own = recordings[finding.recording]
            index = next((i for i, kind in enumerate(kinds) if kind is own or _alike(kind, own)), len(kinds))
            kinds += [own] * (index == len(kinds))
            names.append(f"trajectory {chr(ord('A') + index % 26)}")
        else:
            names.append(_said(finding))
    return names


def releases(lookup: Lookup) -> list[Matrix]:
    """For each framework that was measured in several environments, what differs between them."""
    matrices = []
    for framework, own in sorted(
        grouped(lookup.results.findings, lambda f: lookup.framework(f.target)).items()
    ):
        heads = {
            e: (lookup.release(own[0].target, e), _companions(lookup, e))
            for e in {f.environment for f in own}
        }
        order = sorted(heads, key=lambda e: _natural(heads[e]))
        if len(order) > 1:
            targets = sorted(grouped(own, lambda f: f.target).items())
            rows = [row for _, findings in targets for row in _release_rows(lookup, findings, order)]
            rows.sort(key=lambda row: row.note.startswith("recording"))
            matrices.append(Matrix(framework, [heads[e] for e in order], rows, []))
    return matrices


def _companions(lookup: Lookup, environment: int) -> str:
    found = lookup.results.environments[environment]
    others = [f"{name} {found.versions[name]}" for name in ("keras", "jax") if name in found.versions]
    return ", ".join([f"Python {found.python}", *others])


def _release_rows(lookup: Lookup, findings: list[Finding], order: list[int]) -> Iterator[Row]:
    """One target's traits that differ between environments. Those that differ alike share a row."""
    names: dict[int, str] = {}
    telling = (f for f in findings if f.status != "indistinguishable" and f.failure != NO_HARDWARE)
    for twins in grouped(sorted(telling, key=lambda f: order.index(f.environment)), lambda f: f.key).values():
        said = _behaviours(lookup, twins)
        if len(set(said)) > 1 and any(f.status in MEASURED for f in twins):
            names |= zip(map(id, twins), said, strict=True)
    alike = defaultdict(list)
    for trait, own in sorted(grouped((f for f in findings if id(f) in names), lambda f: f.trait).items()):
        alike[frozenset((f.environment, f.path, names[id(f)]) for f in own)].append((trait, own))
    for group in alike.values():
        traits, own = (
            [trait for trait, _ in group],
            sorted(group[0][1], key=lambda f: order.index(f.environment)),
        )
        tones = {name: f"a{i}" for i, name in enumerate(grouped(own, lambda f: names[id(f)]))}
        cells = [
            [
                Entry(name, f"on {summary.few(f.path for f in each)}", *_look(lookup, each[0], tones[name]))
                for name, each in grouped(
                    (f for f in own if f.environment == e), lambda f: names[id(f)]
                ).items()
            ]
            for e in order
        ]
        target = own[0].target
        yield Row(
            anchor("versions", target, traits[0]), target, summary.few(traits, 2), cells, " ".join(traits)
        )


def ledger(
    lookup: Lookup, target: str, environment: int
) -> Iterator[tuple[str, str, list[tuple[str, str, bool]]]]:
    """Each listed trait of a target: its id, its name, and its answers as (text, note, whether a fault)."""
    traits = lookup.targets[target, environment]
    for trait in sorted(traits, key=lambda trait: (trait.startswith(("default:", "recording:")), trait)):
        if not (link := lookup.anchors.get((target, environment, trait))):
            continue
        answers = []
        for answer, own in grouped(traits[trait], _said).items():
            first = own[0]
            paths, dtypes = (", ".join(dict.fromkeys(f.key[i] for f in own)) for i in (1, 2))
            notes = [f"on {paths}, in {dtypes}" if dtypes else f"on {paths}" * (first.kind == "path")]
            if first.status in ("unknown", "error", "unsupported"):
                notes.append(first.detail[:160])
            elif first.status == "identified" and first.gap and first.gap.margin is not None:
                notes.append(f"at {max(f.gap.margin or 0 for f in own if f.gap):.2g} of its bound")
            answers.append((answer, " · ".join(filter(None, notes)), lookup.is_fault(first)))
        yield link, trait, answers


def unsupported(lookup: Lookup) -> list[tuple[str, list[Finding]]]:
    """What targets could not express or refused, by reason, the commonest first."""
    refused = (f for f in lookup.results.findings if f.status == "unsupported")
    reasons = grouped(refused, lambda f: f.detail.partition("\n")[0][:140] or f.failure)
    return sorted(reasons.items(), key=lambda item: (item[1][0].failure != NO_HARDWARE, -len(item[1])))
