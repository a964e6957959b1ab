"""Whether two findings say the same: across releases for the gate, and across the paths of one target."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from optconform.probing.judge import SEPARATION, Fit
from optconform.reference.traits import TRAITS
from optconform.reports.model import AGREEMENT, MEASURED, Finding, Gap, Recording

_OF_THE_BACKEND = ("arithmetic", "hyperparameter-precision")
"""Paths may round otherwise without being another algorithm."""

Difference = tuple[str, Gap | None]


def difference(
    old: Finding,
    new: Finding,
    old_recordings: Mapping[str, Recording],
    new_recordings: Mapping[str, Recording],
    bounds: float = 1,
) -> Difference | None:
    """How two measured findings differ, in words and as a gap; None if they do not.

    Recordings differ if they are more than `bounds` times their tolerance apart.
    """
    if (old.status, old.outcome) == (new.status, new.outcome):
        return None
    if old.recording and new.recording:
        return _between(old_recordings[old.recording], new_recordings[new.recording], bounds)
    then, now = set(old.possible_answers), set(new.possible_answers)
    if "unknown" not in (old.status, new.status) and (then < now or now < then):
        return None  # a rival that lies near the line of separation may fall on either side of it
    return f"{_meaning(old)} → {_meaning(new)}", new.rivals.get(old.answer) or (
        new.gap if new.status == "unknown" else None
    )


def _meaning(finding: Finding) -> str:
    if finding.status == "unknown":
        return "unknown (no rule fits)"
    meaning = TRAITS[finding.kind].answers.get(finding.answer) if finding.kind in TRAITS else None
    return f"{finding.answer} ({meaning})" if meaning else finding.outcome


def _between(old: Recording, new: Recording, bounds: float) -> Difference | None:
    if (old.columns, old.stride) != (new.columns, new.stride):
        return "it sets other values than before", None
    a, b = old.table(), new.table()
    steps = min(len(a), len(b))
    then, now, bound = a[:steps, :-1], b[:steps, :-1], np.minimum(a[:steps, -1:], b[:steps, -1:])
    with np.errstate(invalid="ignore"):
        fit = Fit(now, then, bound, broken=np.isfinite(then) != np.isfinite(now))
    if fit.margin > bounds:
        gap = fit.gap()
        values = " → ".join("not finite" if v is None else f"{v:.7g}" for v in (gap.expected, gap.observed))
        if old.stride > 1:
            gap = replace(gap, step=gap.step * old.stride, observed_curve=[], expected_curve=[])
            return f"the mean over the {old.stride} steps up to step {gap.step} went {values}", gap
        return f"step {gap.step} went {values}", gap
    if len(a) != len(b):
        return f"it ran for {len(a) * old.stride} steps, and now for {len(b) * old.stride}", None
    if old.altered != new.altered:
        return f"a step {'now writes' if new.altered else 'no longer writes'} into its gradient", None
    return None


def agreements(
    findings: Sequence[Finding], recordings: Mapping[str, Recording], first_paths: Mapping[str, str]
) -> Iterator[Finding]:
    """For each later path and dtype of a target, whether it agrees with the first path where both ran."""
    measured = {
        f.key: f for f in findings if f.status in MEASURED and f.dtype and f.kind not in _OF_THE_BACKEND
    }
    parted: dict[tuple[str, str, str], list[tuple[Finding, Finding, Difference]]] = {}
    for finding in sorted(
        measured.values(), key=lambda f: (bool(f.recording), "plain" not in f.trait, len(f.trait))
    ):
        first = first_paths[finding.target]
        twin = measured.get(finding.key._replace(path=first))
        if twin and finding.path != first:
            found = difference(twin, finding, recordings, recordings, SEPARATION)
            parted.setdefault(finding.key[:3], []).extend([(finding, twin, found)] if found else [])
    for place, pairs in parted.items():
        if not pairs:
            yield Finding(*place, AGREEMENT, "identified", "agrees")
            continue
        finding, twin, (words, _) = pairs[0]
        about = [other.question for other, _, _ in pairs]
        detail = f"From {twin.path} to {finding.path}, {finding.trait}: {words}."
        gap = next((gap for _, _, (_, gap) in pairs if gap), twin.gap)
        evidence: dict[str, Any] = {"gap": gap, "about": about, "scenario": finding.scenario}
        yield Finding(*place, AGREEMENT, "identified", "disagrees", detail, **evidence)
