"""Comparing, grouping and `--update`, on plain data."""

import itertools
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from optconform.gate import baselines
from optconform.gate.compare import compare
from optconform.gate.difference import between
from optconform.gate.waivers import Waiver
from optconform.recording import tolerance
from optconform.recording.covering import Covering
from optconform.recording.scenarios import scripted_parameters
from optconform.reports import baseline, files
from optconform.reports.findings import Case, Finding, Gap, Recording
from optconform.reports.model import Environment, Results, Target

OPTIONS = ["amsgrad", "centered", "clipnorm", "maximize", "momentum", "weight_decay"]
RANDOM = random.Random(0)
CASES = [
    Case(options=dict.fromkeys(names, 0.5), events={"steps": 6}) for names in [[], *([n] for n in OPTIONS)]
]
CASES += [
    Case(options=dict.fromkeys(names, 0.5), events={"steps": 6})
    for names in RANDOM.sample([*itertools.combinations(OPTIONS, 3), *itertools.combinations(OPTIONS, 4)], 24)
]


def recording(scale=1.0, first_step=1):
    """Six steps of 0.5, times `scale` from `first_step` on."""
    moves = np.full((6, 3), 0.5)
    moves[first_step - 1 :] *= scale
    table = np.column_stack([scripted_parameters(6, 3) + moves, np.full(6, 2e-6)])
    return Recording(3, 1, False, table.astype("<f4").tobytes())


def default(option, value, name="toy.A"):
    return Finding(name, "default", "", "default", "recorded", value, case=Case(option))


def run(scale=lambda options, path: 1.0, *others, paths=("default",), name="toy.A", **fields):
    results = Results(
        environments=[Environment("3.11", {"toy": "1"})],
        findings=list(others),
        targets={name: Target("optimizer", "toy")},
        selection=[name],
        **fields,
    )
    stated = {finding.case.name for finding in others}
    results.findings += [default(option, "off", name) for option in OPTIONS if option not in stated]
    for path, case in itertools.product(paths, CASES):
        stored = recording(scale(case.options, path))
        results.recordings[stored.key] = stored
        results.findings.append(
            Finding(name, path, "float32", "recording", "recorded", case=case, recording=stored.key)
        )
    return results


def same(options, path):
    return 1.0


def told(old, new):
    return [cause.what for cause in compare(old, new).failures]


@pytest.mark.parametrize(
    ("scale", "effect", "size"),
    [
        (0.96, "updates are up to 4% smaller", 0.04),
        (200, "updates are up to 200 times as large", 199),
        (-1, "updates go the opposite way", 2),
        (0, "parameters do not move", 1),
        (math.nan, "parameters become NaN or infinite", math.inf),
    ],
)
def test_a_difference_is_sized_as_a_share_of_the_update(scale, effect, size):
    found = between(recording(), recording(scale))
    assert (found.effect, found.size) == (effect, pytest.approx(size, rel=1e-3))


def test_a_difference_says_from_which_step():
    assert between(recording(), recording(1.5, first_step=4)).effect.endswith("50% larger, from step 4")


def test_rounding_and_undecided_steps_are_no_difference():
    assert between(recording(), recording(1 + 1e-6)) is None
    undecided = tolerance.without(recording(), np.arange(6) >= 3)
    assert between(undecided, recording(9, first_step=4)) is None
    assert between(undecided, recording(9, first_step=3))
    assert between(recording(), tolerance.without(recording(9), np.ones(6, bool)))


def test_a_rare_branch_of_a_line_search_is_no_change_but_noise_is():
    assert not between(recording(), tolerance.controlled(recording(9), [recording()] * 7 + [recording(5)]))
    assert between(recording(), tolerance.controlled(recording(9), [recording(n) for n in range(2, 10)]))


@given(st.sets(st.sampled_from(OPTIONS), min_size=1, max_size=2), st.sampled_from([0.5, 1.001, 30.0]))
def test_the_option_or_pair_at_fault_is_named_and_no_other(culprits, scale):
    (what,) = told(run(), run(lambda options, path: scale if culprits <= options.keys() else 1))
    assert {name for name in OPTIONS if f"`{name}`" in what} == culprits


def test_a_large_change_is_not_hidden_under_a_small_one_that_is_everywhere():
    new = run(lambda options, path: 0.96 if "clipnorm" in options else 1.0001)
    assert told(run(), new) == [
        "with `clipnorm`, updates are up to 4% smaller",
        "updates are up to 0.01% larger",
    ]


@given(st.sets(st.sampled_from(OPTIONS), min_size=2, max_size=2))
def test_two_faults_are_two_causes(culprits):
    one, other = sorted(culprits)
    new = run(lambda options, path: 0.5 if one in options else 0.75 if other in options else 1)
    assert [what.partition(",")[0] for what in told(run(), new)] == [f"with `{one}`", f"with `{other}`"]


@given(st.sampled_from(OPTIONS), st.integers(0, 99))
def test_a_fault_that_some_busy_cases_hide_is_still_one_cause(culprit, seed):
    busy = [case.options for case in CASES if culprit in case.options and len(case.options) > 2]
    hiding = random.Random(seed).choice(busy)
    new = run(lambda options, path: 0.5 if culprit in options and options != hiding else 1)
    assert told(run(), new) == [f"with `{culprit}`, updates are up to 50% smaller"]


def test_a_change_on_one_path_says_so():
    paths = ("default", "fused")
    new = run(lambda options, path: 0 if path == "fused" and "momentum" in options else 1, paths=paths)
    (cause,) = compare(run(paths=paths), new).failures
    assert cause.what == "with `fused=True` with `momentum`, parameters do not move"
    assert "fused=False" in cause.advice


def test_an_answer_explains_only_what_it_is_large_enough_for():
    def arithmetic(answer, **rivals):
        return Finding("toy.A", "default", "float64", "arithmetic", "identified", answer, rivals=rivals)

    tiny = Gap(1, 0, 0.1475, 0.1475, 1e-16, 1e-9, 1e7, share=1e-8)
    new = run(lambda options, path: 0.96 if "clipnorm" in options else 1, arithmetic("float32", float64=tiny))
    first, last = compare(run(same, arithmetic("float64")), new).failures
    assert "`clipnorm`" in first.what
    assert "no more than rounding" in last.what and last.advice == "It is safe to accept."


def law(answer, **options):
    case = Case("resume", options, {"variations": ["resumed"]} if options else {})
    gap = Gap(3, 0, 0.5, 0.25, 1e-6, 0.25, 2.5e5, share=0.5) if options else None
    return Finding("toy.A", "default", "float32", "law", "identified", answer, case=case, gap=gap)


def test_a_law_that_breaks_or_is_fixed_is_one_change_and_not_gone():
    holds, broken = run(same, law("holds")), run(same, law("broken", momentum=0.5))
    comparison = compare(holds, broken)
    (cause,) = comparison.failures
    assert "resum" in cause.what and "Everyone" not in cause.affects
    assert [change.kind for change in cause.changes] == ["changed"] and not comparison.notices
    assert told(broken, holds) == ["it now keeps the law `resume`"]


def test_a_default_explains_only_the_cases_that_leave_it_alone():
    old = run(same, default("momentum", "0.9"))
    new = run(lambda options, path: 1 if "momentum" in options else 0.5, default("momentum", "0.5"))
    assert told(old, new) == ["the default of `momentum` went from 0.9 to 0.5: updates are up to 50% smaller"]
    assert len(told(old, run(lambda options, path: 0.5, default("momentum", "0.5")))) == 2


def test_a_default_that_was_only_rounded_to_float32_is_the_same():
    assert not told(run(same, default("momentum", "0.899999976158")), run(same, default("momentum", "0.9")))


def test_an_answer_that_can_no_longer_be_told_apart_is_a_notice():
    sure = Finding("toy.A", "default", "float32", "momentum-rule", "identified", "rule-1")
    vague = replace(sure, status="indistinguishable", answer="", candidates=("rule-1", "rule-2"))
    comparison = compare(run(same, sure), run(same, vague))
    assert comparison.exit_status == 0
    assert "cannot be told from" in comparison.notices[0].what


def test_a_path_that_fits_no_rule_on_either_side_is_still_gated():
    unknown = Finding("toy.A", "jit", "float32", "confirmation", "unknown")
    paths = ("default", "jit")
    new = run(lambda options, path: 2 if path == "jit" else 1, unknown, paths=paths)
    assert compare(run(same, unknown, paths=paths), new).exit_status == 1


def both(*runs):
    return files.merge(runs)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_target_with_nothing_comparable_is_exit_3_whatever_the_others_did(scale):
    other = run(name="toy.B")
    other.findings = [replace(f, case=replace(f.case, events={"steps": 7})) for f in other.findings]
    comparison = compare(both(run(), run(name="toy.B")), both(run(lambda options, path: scale), other))
    comparison.new.problems += comparison.uncompared
    assert (comparison.exit_status, len(comparison.uncompared)) == (3, 1)


def stored(results, tmp_path):
    (tmp_path / "baseline.json").write_bytes(baseline.encode(results))
    return files.load(tmp_path / "baseline.json")


def test_update_accepts_changes_and_keeps_numbers_that_only_rounded_otherwise(tmp_path):
    old = stored(run(), tmp_path)
    rounded = run(lambda options, path: 1 + 1e-6)
    assert baseline.encode(baselines.accepted(old, rounded)) == baseline.encode(old)
    changed = run(lambda options, path: 2)
    assert compare(stored(baselines.accepted(old, changed), tmp_path), changed).exit_status == 0


def test_update_leaves_a_waived_change_waived():
    paths, waiver = ("default", "fused"), Waiver("toy.A", "unused", path="fused")
    old, new = run(paths=paths), run(lambda options, path: 2, paths=paths)
    waived = {finding.key for cause in compare(old, new, [waiver]).waived for finding in cause.findings}
    after = compare(baselines.accepted(old, new, waived), new, [waiver])
    assert after.waived and not after.failures and not after.stale_waivers


@pytest.mark.parametrize(("installed", "is_kept"), [(["toy"], True), (["toy", "other"], False)])
def test_update_of_a_glob_drops_a_target_only_if_its_framework_is_there(installed, is_kept):
    old = both(run(), run(name="other.B"))
    old.targets["other.B"], old.selection = Target("optimizer", "other"), ["*"]
    new = replace(run(installed=installed), selection=["*"])
    assert ("other.B" in baselines.accepted(old, new).targets) == is_kept
    assert compare(old, new).exit_status == 1 or "need other" in compare(old, new).uncompared[0]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=8), st.randoms(use_true_random=False))
def test_a_covering_has_every_allowed_pair_and_no_conflict(levels, chance):
    factors = [str(factor) for factor, count in enumerate(levels) for _ in range(count)]
    everything = range(len(factors))
    pairs = [frozenset(p) for p in itertools.combinations(everything, 2) if factors[p[0]] != factors[p[1]]]
    conflicts = chance.sample(pairs, len(pairs) // 8)
    covering, rows = Covering(factors, [()] * len(factors), conflicts), []
    covering.wanted.update(pairs)
    while row := covering.next_row(everything):
        rows.append(row)
        covering.cover(map(frozenset, itertools.combinations(row, 2)))
    assert all(any(pair <= row for row in rows) != (pair in conflicts) for pair in pairs)
    assert len(rows) <= 3 * math.prod(sorted(levels)[-2:]) + len(conflicts)
