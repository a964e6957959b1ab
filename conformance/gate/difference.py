"""Whether two findings say the same and, if not, what the difference does to training.

This is the one comparison: across releases for the gate, and across the paths of one target.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from optconform.probing.judge import Fit, number
from optconform.recording.tolerance import starts
from optconform.reference.traits import TRAITS
from optconform.reports import phrases
from optconform.reports.findings import Finding, Gap, Recording

FROZEN = 1.0
"""The size of a change after which parameters stand still."""
_IN_PROPORTION = 0.25
"""A difference is a change of scale if no more than this share of it points elsewhere."""


class Difference(NamedTuple):
    """The fields of `Change` that say how two findings differ."""

    sentence: str
    gap: Gap | None = None
    effect: str = ""
    size: float = 0.0


def difference(
    old: Finding,
    new: Finding,
    old_recordings: Mapping[str, Recording],
    new_recordings: Mapping[str, Recording],
    bounds: float = 1,
) -> Difference | None:
    """How two measured findings differ; None if they do not."""
    if old.recording and new.recording:
        if old.recording == new.recording:
            return None
        return between(old_recordings[old.recording], new_recordings[new.recording], bounds)
    then, now = set(old.possible_answers), set(new.possible_answers)
    if then == now or (then and now and (then < now or now < then)):
        return None  # a rival that lies near the line of separation may fall on either side of it
    if new.kind == "default":
        return _between_defaults(old.answer, new.answer)
    gap = new.rivals.get(old.answer) or (new.gap if new.status == "unknown" else None)
    effect = effect_of(gap, follows_a_rule=new.status == "identified")
    return Difference(f"it was “{_meaning(old)}”, and is “{_meaning(new)}”", gap, *effect)


def _between_defaults(old: str, new: str) -> Difference | None:
    try:
        if np.float32(old) == np.float32(new):
            return None  # one release keeps it in float32
    except ValueError:
        pass
    return Difference(f"went from {old} to {new}")


def _meaning(finding: Finding) -> str:
    if finding.status != "identified":
        return phrases.outcome(finding)
    trait = TRAITS.get(finding.kind)
    return trait.answers.get(finding.answer, finding.answer) if trait else finding.answer


def effect_of(gap: Gap | None, follows_a_rule: bool = False) -> tuple[str, float]:
    """The effect and size that a probe's gap shows.

    A rule may leave one element of a probe at rest, so what `follows_a_rule` is never called frozen.
    """
    if not gap or (gap.margin is not None and gap.margin <= 1):
        return "", 0.0
    if gap.observed is None or None in gap.observed_curve:
        return "parameters become NaN or infinite", math.inf
    if not follows_a_rule and len(set(gap.observed_curve)) == 1 < len(set(gap.expected_curve)):
        return "parameters do not move", FROZEN
    if not gap.share:
        return "updates differ", 0.0
    return f"updates differ by up to {phrases.percentage(gap.share)}", gap.share


def between(old: Recording, new: Recording, bounds: float = 1) -> Difference | None:
    """How two recordings differ, if they are more than `bounds` times the old one's tolerance apart."""
    if (old.columns, old.stride) != (new.columns, new.stride):
        return Difference("it sets other values than before", None, "it sets other values than before", 1.0)
    old_table, new_table = old.table(), new.table()
    steps = min(len(old_table), len(new_table))
    then, now, bound = old_table[:steps, :-1], new_table[:steps, :-1], old_table[:steps, -1:]
    if bounds > 1:  # neither side is the standard
        bound = np.maximum(bound, new_table[:steps, -1:])
    before = starts(old)[:steps]
    with np.errstate(invalid="ignore"):
        broken = (np.isfinite(then) != np.isfinite(now)) & np.isfinite(bound)
        fit = Fit(now, then, bounds * bound, broken=broken, before=before)
    if fit.margin > 1:
        return _of_numbers(old, fit, before)
    if len(old_table) != len(new_table):
        lengths = [len(table) * old.stride for table in (old_table, new_table)]
        effect = f"it runs for {lengths[1]:,} steps, not {lengths[0]:,}"
        return Difference(effect, None, effect, abs(lengths[1] - lengths[0]) / lengths[0])
    if old.altered != new.altered:
        effect = f"a step {'writes' if new.altered else 'no longer writes'} into its gradient"
        return Difference(effect, None, effect)
    return None


def _of_numbers(old: Recording, fit: Fit, before: np.ndarray) -> Difference:
    gap, is_rate = fit.gap(), old.holds == "rates"
    if old.stride > 1:
        gap = replace(gap, step=gap.step * old.stride, observed_curve=[], expected_curve=[])
    effect, size = _effect(fit, before, is_rate)
    first = fit.step * old.stride + 1
    if first > 1 and size != FROZEN:
        effect += f", from step {first:,}"
    return Difference(_example(old, fit, before, gap), gap, effect, size)


def _example(old: Recording, fit: Fit, before: np.ndarray, gap: Gap) -> str:
    """The value that differs most, in the step that the effect is about."""
    step = int(fit.shares.argmax())
    apart = np.where(np.isinf(fit.ratios[step]), np.inf, fit.errors[step])
    at = step, int(np.where(fit.ratios[step] > 1, apart, 0).argmax())
    when = f"at step {step + 1}"
    if old.stride > 1:
        when = f"on average over the {old.stride} steps up to step {(step + 1) * old.stride:,}"
    expected, observed = (number(side[at] - before[at]) for side in (fit.expected, fit.observed))
    then, now = phrases.values(replace(gap, expected=expected, observed=observed))
    what = "the learning rate is" if old.holds == "rates" else "a parameter moves by"
    return f"{when}, {what} {now} instead of {then}"


def _standstill(moves: np.ndarray, differs: np.ndarray) -> str:
    """The words for entries that differ only because they no longer move."""
    if not moves.any():
        return "parameters do not move"
    return (
        "some updates are skipped" if moves[:, differs.any(axis=0)].any() else "some parameters do not move"
    )


def _effect(fit: Fit, before: np.ndarray, is_rate: bool) -> tuple[str, float]:
    """What happens at the step that differs most."""
    step = int(fit.shares.argmax())
    size, differs = float(fit.shares[step]), fit.ratios[step] > 1
    then, now = ((side[step] - before[step])[differs] for side in (fit.expected, fit.observed))
    things, plural = ("learning rates", "learning rates") if is_rate else ("parameters", "updates")
    if not np.isfinite(now).all():
        return f"{things} become NaN or infinite", math.inf
    if not np.isfinite(then).all():
        return f"{things} no longer become NaN or infinite", 0.5
    if not is_rate and not ((fit.observed - before)[fit.ratios > 1]).any():
        return _standstill(np.nan_to_num(fit.observed - before), fit.ratios > 1), FROZEN
    if not then.any():
        return f"{plural} that were 0 are not" if is_rate else "parameters move that stood still", 0.99
    scale = float(now @ then / (then @ then))
    is_whole = math.isclose(abs(scale - 1), size, rel_tol=_IN_PROPORTION)
    if not is_whole or np.linalg.norm(now - scale * then) > _IN_PROPORTION * np.linalg.norm(now - then):
        if size >= 100:
            return f"{plural} differ by over 100 times their size", size
        amount = f"{size:.2g} times their size" if size >= 2 else phrases.percentage(size)
        return f"{plural} differ by up to {amount}", size
    if scale < 0:
        return f"{plural} go the opposite way", size
    if scale > 2:
        return f"{plural} are up to {float(f'{scale:.2g}'):,.7g} times as large", size
    direction = "larger" if scale > 1 else "smaller"
    return f"{plural} are up to {phrases.percentage(abs(scale - 1))} {direction}", size
