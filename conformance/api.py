"""What the commands do, as Python calls."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from optconform.reference.traits import TRAITS
from optconform.reports import baseline as baseline_file
from optconform.reports import files, phrases, summary
from optconform.reports.model import Comparison, Results

from . import output
from .errors import BadInput, CannotMeasure
from .gate import compare as gate
from .gate import concerns, upgrades, waivers
from .probing.roles import HYPERPARAMETERS
from .running import interpreter, selection, selfcheck
from .running.measure import measure, measure_object, traits
from .running.settings import Settings
from .running.workers import Worker

WAIVERS = "optconform-waivers.toml"
"""Is read from beside the baseline."""


def run(
    *targets: Any, python: str | None = None, requirements: Sequence[str] = (), **settings: Any
) -> Results:
    """Measures the targets, or all that are installed, and returns the results.

    A target is a name, as on the command line, or an optimizer class or factory. A class or factory is
    measured in this process. `python`, `requirements`, `paths` and `timeout` are the command's options.
    """
    chosen = Settings(python=python, requirements=requirements, **settings)
    names = [str(target) for target in targets if isinstance(target, str | Path)]
    objects = [target for target in targets if not isinstance(target, str | Path)]
    if objects and (python or requirements):
        raise BadInput("A class or function is measured in this process. Name it as `file.py:name` instead.")
    runs = [measure(names, chosen)] if names or not objects else []
    labels = [getattr(thing, "__name__", type(thing).__name__) for thing in objects]
    for index, (thing, label) in enumerate(zip(objects, labels, strict=True)):
        runs.append(measure_object(label + f"#{index + 1}" * (labels.count(label) > 1), thing, chosen))
    return merge(runs)


def merge(runs: Sequence[Results]) -> Results:
    """Several runs as one, with what needs attention and what differs between their releases."""
    results = files.merge(runs)
    results.concerns = concerns.of(results)
    results.upgrades = upgrades.of(results)
    return results


def assert_follows(target: Any, **expected: str) -> None:
    """Asserts that a target gives these answers, such as `momentum_rule="rule-2"`, on every path.

    The rule that its answers name must also predict the long confirmation run.
    """
    __tracebackhide__ = True
    wanted = {name.replace("_", "-"): answer for name, answer in expected.items()}
    for trait, answer in wanted.items():
        if trait not in TRAITS:
            raise BadInput(f"There is no trait {trait!r}. Choose from: {', '.join(TRAITS)}.")
        if TRAITS[trait].answers and answer not in TRAITS[trait].answers:
            raise BadInput(
                f"{trait} has no answer {answer!r}. Choose from: {', '.join(TRAITS[trait].answers)}."
            )
    if not wanted:
        raise BadInput('Say what it should follow, as in assert_follows(target, momentum_rule="rule-2").')
    results = run(target, record=False)
    if results.problems:
        raise CannotMeasure(" ".join(results.problems))
    complaints = []
    for name in results.targets:
        own = [f for f in results.findings if f.target == name and f.status != "unsupported"]
        for trait, answer in wanted.items():
            asked = [f for f in own if f.kind == trait]
            wrong = [f for f in asked if answer not in f.possible_answers]
            if not any(finding.status == "identified" for finding in asked):
                wrong = asked or [f for f in own if f.kind == "family" and f.status != "identified"]
                complaints += [f"{name}: no probe could ask for its {trait}."] * (not wrong)
            for finding in wrong[:1]:
                gap = finding.rivals.get(answer) or finding.gap
                found = f"{finding.status}, {finding.outcome}".removeprefix("identified, ")
                where = phrases.gap_sentence(gap) if gap and (gap.margin or 2) > 1 else ""
                complaints.append(
                    f"{finding.label}: expected {answer}, found {found}. {finding.detail} {where}"
                )
        # Half precision is left to the gate: it shows faults of kernels, not which rule is followed.
        unconfirmed = (f for f in own if f.kind == "confirmation" and f.status in ("unknown", "error"))
        if missed := next((f for f in unconfirmed if f.dtype in ("float32", "float64")), None):
            complaints.append(f"{missed.label}: its rule does not predict this run. {missed.detail}")
    if complaints:
        raise AssertionError("\n".join(" ".join(complaint.split()) for complaint in complaints))


def self_check(prefix: str, settings: Settings) -> list[tuple[str, str]]:
    """Each check of the adapter for the targets under `prefix`, with what went wrong or an empty string."""
    known = selection.frameworks()
    chosen = [framework for framework in known if framework.prefix == prefix]
    if not chosen:
        raise BadInput(
            f"There is no adapter {prefix!r}. Choose from: {summary.few((f.prefix for f in known), 99)}."
        )
    python = interpreter.find(settings.python, settings.requirements, {n for f in chosen for n in f.needs})
    framework = next((f for f in chosen if set(f.needs) <= python.installed), chosen[0])
    with Worker(python, framework.env, settings.verbose) as worker:
        return list(selfcheck.outcomes(framework, worker, settings.timeout))


def load(path: Path) -> Results:
    """A results file or a baseline."""
    results = files.load(path)
    results.traits = results.traits or traits()
    results.roles = HYPERPARAMETERS
    return results


def _one_run(path: Path) -> Results:
    results = load(path)
    if len(results.environments) > 1:
        raise BadInput(f"{path} merges several environments. Compare the results of one.")
    return results


def _waivers(path: Path | None, beside: Path) -> list[waivers.Waiver]:
    usual = beside.with_name(WAIVERS)
    return waivers.load(path or usual) if path or usual.exists() else []


def diff(old: Path, new: Path, waiver_file: Path | None = None) -> Comparison:
    """Compares two results files or baselines."""
    then, now = _one_run(old), _one_run(new)
    now.concerns = concerns.of(now)
    now.problems += [f"{old} is from an incomplete run: {problem}" for problem in then.problems]
    return gate.compare(then, now, _waivers(waiver_file, old))


def _measure_for(baseline: Results, targets: Sequence[str], settings: Settings) -> Results:
    paths = sorted({*settings.paths, *baseline.requested_paths})
    remembered = {*baseline.selection, *(finding.target for finding in baseline.findings)}
    return measure(targets or baseline.selection, replace(settings, paths=paths), remembered, baseline)


def check(
    targets: Sequence[str],
    baseline: Path,
    settings: Settings,
    waiver_file: Path | None = None,
    accept: str = "",
) -> Comparison:
    """Measures the targets, by default those that the baseline chose, and compares them with it."""
    if not baseline.exists():
        raise BadInput(f"There is no baseline {baseline}. To make one, run: {accept or 'check --update'}")
    whole, allowed = _one_run(baseline), _waivers(waiver_file, baseline)
    if whole.problems:
        raise BadInput(
            f"{baseline} is from an incomplete run, so it cannot be a baseline: {whole.problems[0]}"
        )
    old = gate.within(whole, selection.tidy(targets)) if targets else whole
    elsewhere = [
        w for w in allowed if any(map(w.covers, whole.findings)) and not any(map(w.covers, old.findings))
    ]
    new = _measure_for(whole, targets, settings)
    return gate.compare(old, new, [waiver for waiver in allowed if waiver not in elsewhere], accept)


def update(targets: Sequence[str], baseline: Path, settings: Settings) -> tuple[Results, Comparison | None]:
    """Measures the targets and, if the run is complete, writes the baseline. Also returns the changes."""
    output.prepare(baseline.parent)
    if not baseline.exists() or (baseline.is_file() and not baseline.stat().st_size):
        new = measure(targets, settings)
        comparison, updated = None, msgspec.structs.replace(new, selection=sorted(new.selection))
    else:
        old = _one_run(baseline)
        new = _measure_for(old, targets, settings)
        comparison, updated = gate.compare(gate.within(old, new.selection), new), gate.accepted(old, new)
    if not new.findings and not new.problems:
        new.problems.append("Nothing was measured.")
    if not new.problems:
        output.save({baseline: baseline_file.encode(updated)})
    return new, comparison if comparison and comparison.compared else None
