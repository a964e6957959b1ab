"""Finds the first release of a package at which some targets change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from optconform.errors import BadInput, CannotMeasure
from optconform.reports.comparison import Comparison
from optconform.reports.model import Results
from optconform.running import interpreter, releases
from optconform.running.measure import measure
from optconform.running.settings import Settings

from .compare import compare


@dataclass(frozen=True)
class Bisection:
    """Where the targets changed."""

    last_good: str
    first_bad: str
    untested: list[str]
    """The releases between the two, which could not be measured. The change may be in any of them."""
    comparison: Comparison
    """From the oldest release to `first_bad`."""


def search(versions: Sequence[str], has_changed: Callable[[str], bool | None]) -> tuple[str, str | None]:
    """Returns the last of `versions` that has not changed, and the first that has, if any.

    The first version is known to be good. `has_changed` returns None for one that cannot be measured. The
    last is asked about only if nothing before it has changed.
    """
    good, bad = versions[0], None
    open_versions = list(versions[1:])
    while open_versions:
        # Until a change is found, the last version stands in for it, and is not among those to be halved.
        middle = (len(open_versions) - (1 if bad else 2)) // 2 if len(open_versions) > 1 else 0
        verdict = has_changed(open_versions[middle])
        if verdict is None:
            del open_versions[middle]
        elif verdict:
            bad, open_versions = open_versions[middle], open_versions[:middle]
        else:
            good, open_versions = open_versions[middle], open_versions[middle + 1 :]
    return good, bad


def bisect(
    targets: Sequence[str],
    package: str,
    good: str,
    bad: str,
    settings: Settings,
    tell: Callable[[str], None] = lambda _: None,
) -> Bisection:
    """Measures `targets` with releases of `package` from `good` to `bad`. `tell` hears of each one."""
    python = interpreter.find(settings.python, (), ())
    versions = releases.between(python, package, good, bad)
    tell(f"{package} has {len(versions)} releases from {versions[0]} to {versions[-1]}.")

    def measured(version: str, baseline: Results | None) -> Results:
        layered = replace(settings, requirements=[*settings.requirements, f"{package}=={version}"])
        remembered = {*baseline.selection, *baseline.targets} if baseline else set()
        results = measure(targets, layered, remembered, baseline)
        if results.problems:
            raise CannotMeasure(results.problems[0])
        return results

    try:
        baseline = measured(versions[0], None)
    except CannotMeasure as error:
        raise CannotMeasure(f"--good {good} cannot be measured, so choose a later one. {error}") from None
    tell(f"{package} {versions[0]}: measured as the baseline")
    comparisons: dict[str, Comparison] = {}

    def compared(version: str) -> Comparison:
        comparison = compare(baseline, measured(version, baseline))
        if comparison.uncompared and not comparison.failures:
            raise CannotMeasure(comparison.uncompared[0])
        return comparison

    def has_changed(version: str) -> bool | None:
        try:
            comparisons[version] = compared(version)
        except CannotMeasure as error:
            tell(f"{package} {version}: skipped. {' '.join(str(error).split())}")
            return None
        changed = bool(comparisons[version].failures)
        tell(f"{package} {version}: {'changed' if changed else 'unchanged'}")
        return changed

    last_good, first_bad = search(versions, has_changed)
    if first_bad is None and last_good == versions[-1]:
        raise BadInput(f"The targets behave in {package} {bad} as in {good}, so there is no change to find.")
    if first_bad is None:
        raise CannotMeasure(
            f"Nothing changed up to {package} {last_good}, and no later release can be measured."
        )
    untested = versions[versions.index(last_good) + 1 : versions.index(first_bad)]
    return Bisection(last_good, first_bad, untested, comparisons[first_bad])
