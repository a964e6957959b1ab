"""The Python interface: measuring targets, and asserting what they follow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optconform.adapters.paths import ON_REQUEST
from optconform.reference.traits import TRAITS
from optconform.reports import phrases
from optconform.reports.findings import Finding
from optconform.reports.model import Results

from .errors import BadInput, CannotMeasure
from .gate import concerns
from .running import interpreter, selection, selfcheck
from .running.measure import measure, measure_object
from .running.settings import Settings
from .running.workers import Worker


def run(
    *targets: Any,
    python: str | None = None,
    requirements: Sequence[str] = (),
    paths: Sequence[str] = (),
    **settings: Any,
) -> Results:
    """Measures the targets, or all that are installed, and returns the results.

    A target is a name, as on the command line, or an optimizer class or factory. A class or factory is
    measured in this process. `python`, `requirements`, `paths` and `timeout` are the command's options.
    """
    requirements = [requirements] if isinstance(requirements, str) else requirements
    paths = [paths] if isinstance(paths, str) else paths
    if unknown := [path for path in paths if path not in ON_REQUEST]:
        raise BadInput(f"`paths` has {unknown[0]!r}. Choose from: {', '.join(ON_REQUEST)}.")
    chosen = Settings(python=python, requirements=requirements, paths=paths, **settings)
    names = [str(target) for target in targets if isinstance(target, str | Path)]
    objects = [target for target in targets if not isinstance(target, str | Path)]
    if objects and (python or requirements):
        raise BadInput("A class or function is measured in this process. Name it as `file.py:name` instead.")
    runs = [measure(names, chosen)] if names or not objects else []
    labels = [getattr(thing, "__name__", type(thing).__name__) for thing in objects]
    for index, (thing, label) in enumerate(zip(objects, labels, strict=True)):
        name = f"{label}#{index + 1}" if labels.count(label) > 1 else label
        runs.append(measure_object(name, thing, chosen))
    return concerns.merge(runs) if objects else runs[0]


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
    unloaded = [f"Could not load {f.target}: {f.detail}" for f in results.findings if f.kind == "load"]
    if results.problems or unloaded or not results.targets:
        raise CannotMeasure(" ".join(results.problems or unloaded) or f"Nothing was measured for {target}.")
    complaints: list[str] = []
    for name in results.targets:
        own = [f for f in results.findings if f.target == name and f.status != "unsupported"]
        complaints += filter(None, (_complaint(name, own, trait, answer) for trait, answer in wanted.items()))
        # Half precision is left to the gate: it shows faults of kernels, not which rule is followed.
        unconfirmed = (f for f in own if f.kind == "confirmation" and f.status in ("unknown", "error"))
        if missed := next((f for f in unconfirmed if f.dtype in ("float32", "float64")), None):
            complaints.append(f"{missed.label}: its rule does not predict this run. {missed.detail}")
    if complaints:
        raise AssertionError("\n".join(" ".join(complaint.split()) for complaint in complaints))


def _complaint(name: str, findings: Sequence[Finding], trait: str, answer: str) -> str:
    """Why a target's findings do not show this answer; empty if they do."""
    asked = [finding for finding in findings if finding.kind == trait]
    if any(finding.status == "identified" for finding in asked):
        wrong = [finding for finding in asked if answer not in finding.possible_answers]
        if not wrong:
            return ""
    else:
        wrong = asked or [f for f in findings if f.kind == "family" and f.status != "identified"]
    if not wrong:
        return f"{name}: no probe could ask for its {trait}."
    finding = wrong[0]
    found = finding.answer or f"{finding.status}, {finding.outcome}"
    gap = finding.rivals.get(answer) or finding.gap
    is_past_rounding = gap and (gap.margin is None or gap.margin > 1)
    where = phrases.gap_sentence(gap) if gap and is_past_rounding else ""
    return f"{finding.label}: expected {answer}, found {found}. {finding.detail} {where}"


def self_check(prefix: str, settings: Settings) -> list[tuple[str, str]]:
    """Each check of the adapter for the targets under `prefix`, with what went wrong or an empty string."""
    known = selection.frameworks()
    chosen = [framework for framework in known if framework.prefix == prefix]
    if not chosen:
        prefixes = dict.fromkeys(framework.prefix for framework in known)
        raise BadInput(f"There is no adapter {prefix!r}. Choose from: {', '.join(prefixes)}.")
    python = interpreter.find(settings.python, settings.requirements, {n for f in chosen for n in f.needs})
    framework = next((f for f in chosen if set(f.needs) <= python.installed), chosen[0])
    with Worker(python, framework.env, settings.verbose) as worker:
        return list(selfcheck.outcomes(framework, worker, settings.timeout))
