"""What every rendering says: the verdict, each target's rule, and what needs attention."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .model import AGREEMENT, Cause, Comparison, Finding, Gap, Results

_TELLING = (
    *("momentum-rule", "epsilon", "weight-decay", "momentum-schedule", "initial-accumulator"),
    *("boundary", "past-end", "period-multiplier", "warm-up-count", "cycle-timing", "staircase"),
)
"""The traits that tell the members of a family apart."""
_PLAIN = ("defaults", "wide", "every-path")
"""The recordings that only repeat the plain one on another path or dtype."""
_MOVES_WITH = {"tensorflow": ("keras",), "optax": ("jax",)}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def few(items: Iterable[str], most: int = 3) -> str:
    """The first distinct items, and how many more there are."""
    distinct = list(dict.fromkeys(items))
    shown = distinct if len(distinct) <= most + 1 else distinct[:most]
    return ", ".join(shown) + f" and {len(distinct) - most} more" * (shown != distinct)


def number(value: float | None, digits: int = 7) -> str:
    return "not finite" if value is None else f"{value:.{digits}g}"


def versions(results: Results, names: Iterable[str] = ()) -> str:
    """The releases that were measured: all of them, or those that `names` lists."""
    found: dict[str, list[str]] = defaultdict(list)
    for environment in results.environments:
        for name, version in environment.versions.items():
            found[name] += [version] * (version not in found[name])
    return ", ".join(f"{name} {' / '.join(found[name])}" for name in names or found if name in found)


def moved(comparison: Comparison, targets: Iterable[str] = ()) -> str:
    """The releases on each side: all of them, or those behind `targets`."""
    old, new = (side.environments[0].versions for side in (comparison.old, comparison.new))
    known = {**comparison.old.targets, **comparison.new.targets}
    chosen = list(targets)
    own = [known[t].framework for t in chosen or {f.target for f in comparison.old.findings} if t in known]
    names = [name for framework in own for name in (framework, *_MOVES_WITH.get(framework, ()))]
    names = names if chosen and names else sorted({*names, *new})
    sides = {name: (old.get(name, "absent"), new.get(name, "absent")) for name in names}
    return ", ".join(
        f"{name} {' → '.join(dict.fromkeys(pair))}" for name, pair in sides.items() if set(pair) != {"absent"}
    )


def gap_sentence(gap: Gap, expected: str = "expected", observed: str = "measured") -> str:
    """Where two trajectories first differ, and by how much."""
    size = f" The largest gap is {gap.error:.3g}" if gap.error else ""
    size += f", or {gap.margin:.3g} times the rounding bound." if size and gap.margin else "." * bool(size)
    values = f"{expected} {number(gap.expected)}, {observed} {number(gap.observed)}"
    return f"First differs at step {gap.step}, coordinate {gap.coordinate}: {values}.{size}"


def explain(cause: Cause, comparison: Comparison) -> list[str]:
    """The lines under a failure's title."""
    findings = [change.finding for change in cause.changes]
    lines = [f"Versions: {moved(comparison, (finding.target for finding in findings))}"]
    lines.append(f"{findings[0].label}: {cause.changes[0].sentence}")
    if shown := next((change for change in cause.changes if change.gap), None):
        assert shown.gap
        where = "" if shown is cause.changes[0] else f"{shown.finding.trait}: "
        lines.append(where + gap_sentence(shown.gap, "before", "now"))
    if len(findings) > 1:
        lines.append(
            f"{count(len(findings), 'finding')}, on {few((f.path for f in findings), 6)}: "
            + few((finding.trait for finding in findings), 6).replace(", ", "; ")
        )
    if len(targets := {finding.target for finding in findings}) > 1:
        lines.append(f"Targets: {few(sorted(targets), 24)}")
    return lines


@dataclass(frozen=True)
class Row:
    """One target's rule, on its default path."""

    target: str
    environment: int
    version: str
    family: str
    rule: str
    """`rule 1`, `rule 2`, `unknown`, or the answers that tell it from the rest of its family."""
    error: float | None
    """The largest error on the probe that identified it: for SGD, the impulse probe."""
    confirmed: str


def rows(results: Results) -> list[Row]:
    """A row for each target that follows a named rule or was expected to, or was asked for by name."""
    by_target = defaultdict(list)
    for finding in results.findings:
        by_target[finding.target, finding.environment].append(finding)
    found = []
    for (name, environment), findings in by_target.items():
        first = next((f for f in findings if f.kind in ("family", "shape", "load")), None)
        if not first and name not in results.selection:
            continue
        framework = results.targets[name].framework if name in results.targets else ""
        version = f"{framework} {results.environments[environment].versions.get(framework, '')}".strip()
        family, rule = "", "recorded only" if any(f.recording for f in findings) else "not measured"
        if first:
            family, rule = _rule(first, findings)
        checks = [f.status for f in findings if f.kind == "confirmation" and f.status != "unsupported"]
        confirmed = f"{checks.count('identified')} of {len(checks)}" if checks else ""
        error = first.gap.error if first and first.gap and family else None
        found.append(Row(name, environment, version, family, rule, error, confirmed))
    return sorted(found, key=lambda row: (row.family != "sgd", not row.confirmed, row.family, row.target))


def _rule(first: Finding, findings: Sequence[Finding]) -> tuple[str, str]:
    if first.status != "identified":
        return "", first.status
    case = first.trait.partition(":")[2]
    on_path = (
        f for f in findings if f.path == first.path and (f.dtype == first.dtype or f.status == "identified")
    )
    here = {
        f.trait: f
        for f in sorted(on_path, key=lambda f: (f.status != "indistinguishable", f.dtype == first.dtype))
    }
    words = []
    for kind in _TELLING[:1] if first.answer == "sgd" else _TELLING:
        finding = here.get(f"{kind}:{case}" if case else kind)
        if finding and (kind == "momentum-rule" or finding.status in ("identified", "unknown")):
            answer = finding.answer if finding.status == "identified" else finding.status
            words.append(answer.replace("rule-", "rule ") if kind == "momentum-rule" else f"{kind} {answer}")
    return case or first.answer, ", ".join(words)


@dataclass(frozen=True)
class Concern:
    """Findings that need attention and look like one fault. The first is the plainest example."""

    title: str
    findings: list[Finding]

    @property
    def sentence(self) -> str:
        first = self.findings[0]
        rival, gap = next(iter(first.rivals.items()), ("", None))
        if first.kind == AGREEMENT and first.gap and (first.gap.margin or 2) > 1:
            return f"{first.detail} {gap_sentence(first.gap)}"
        return first.detail or (gap_sentence(gap, f"{rival} would give") if gap else "")


def concerns(results: Results) -> list[Concern]:
    """Paths that disagree, answers that no framework intends, then `unknown` and `error`."""
    split = {(f.environment, *f.key[:3]): f for f in results.findings if f.answer == "disagrees"}
    flagged = (finding for finding in results.findings if is_amiss(finding, results))
    topics = defaultdict(list)
    for f in sorted(flagged, key=lambda f: (f.kind != AGREEMENT, f.kind != "family", len(f.trait))):
        parent = split.get((f.environment, *f.key[:3]))
        if parent and (f is parent or f.question in parent.about):
            topic = (
                (parent.about[0].text if parent.about else AGREEMENT)
                .removeprefix("recording:")
                .partition(":")[0]
            )
            topic = "plain" if topic.partition(",")[0] in _PLAIN else topic
        else:
            topic = {"unknown": "unknown", "error": f.detail}.get(f.status, f.kind)
        topics[f.target, topic].append(f)
    causes: dict[tuple[int, str, str], list[Finding]] = defaultdict(list)
    for (_, topic), findings in topics.items():
        causes[_cause(topic, findings, results)] += findings
    return [
        Concern(f"{few(f.target for f in findings)}: {title}", findings)
        for (_, title, _), findings in sorted(causes.items(), key=lambda item: item[0])
    ]


def is_amiss(finding: Finding, results: Results) -> bool:
    """Whether a finding needs attention."""
    return finding.status in ("unknown", "error") or bool(_fault(finding, results))


def _fault(finding: Finding, results: Results) -> str:
    """What the answer means, if it is one that no framework intends."""
    trait = results.traits.get(finding.kind)
    return trait.answers.get(finding.answer, "") if trait and finding.answer in trait.faults else ""


def _cause(topic: str, findings: Sequence[Finding], results: Results) -> tuple[int, str, str]:
    """The urgency and title of one target's findings on a topic, and what keeps it from joining others."""
    first = findings[0]
    named = [f for f in findings if f.kind == topic != AGREEMENT and _fault(f, results)]
    fault = f"{_fault(named[0], results)} ({topic})" if named else ""
    if first.kind == AGREEMENT:
        paths = few(sorted({f.path for f in named or findings if named or f.kind == AGREEMENT}))
        dtypes = {f.dtype for f in findings}
        where = f" in {' and '.join(sorted(dtypes))}" * ("float32" not in dtypes)
        about = "" if topic in ("confirmation", "plain", AGREEMENT) else f" ({topic})"
        return 0, f"paths disagree. On {paths}{where}, {fault or f'the trajectory differs{about}'}", ""
    if named:
        return 1, fault, ""
    if first.status == "unknown":
        cases = few(sorted({f.kind for f in findings}))
        return 2, "no known rule fits" + f" for {cases}" * (first.kind != "family"), first.detail
    verb = {"rejected": "cannot be built", "stopped": "was stopped"}.get(first.failure, first.failure)
    return 3, f"it {verb}", first.detail


def headline(results: Results, comparison: Comparison | None = None) -> str:
    """The verdict in one sentence, without the versions."""
    incomplete = "The run is incomplete"
    if comparison:
        compared = count(comparison.compared, "finding")
        if not comparison.compared:
            return "Nothing could be compared."
        if comparison.failures:
            targets = {change.finding.target for cause in comparison.failures for change in cause.changes}
            what = few(sorted(targets)) if len(targets) < 3 else count(len(targets), "target")
            also = f", and {incomplete.lower()}" * bool(results.problems)
            return f"Behaviour changed in {what}, in {count(len(comparison.failures), 'way')}{also}."
        if results.problems:
            return f"{incomplete}; the {compared} that could be compared did not change."
        waived = f", apart from {count(len(comparison.waived), 'waived change')}" * bool(comparison.waived)
        return f"Nothing changed in {compared}{waived}."
    if not results.findings:
        return "Nothing was measured."
    measured = rows(results)
    by_rule = {rule: {r.target for r in measured if r.rule.startswith(rule)} for rule in ("rule 1", "rule 2")}
    who = {
        rule: " and ".join(sorted(names)) if len(names) < 3 else len(names) for rule, names in by_rule.items()
    }
    parts = [
        f"{who[r]} follow{'s' * (len(names) == 1)} momentum {r}" for r, names in by_rule.items() if names
    ]
    open_concerns = len(concerns(results))
    parts.append(f"{count(open_concerns, 'thing')} need{'s' * (open_concerns == 1)} attention")
    parts[-1] = parts[-1] if open_concerns else "nothing needs attention"
    total = count(len({finding.target for finding in results.findings}), "target")
    return f"{f'{incomplete}. ' * bool(results.problems)}Measured {total}: {'; '.join(parts)}."
