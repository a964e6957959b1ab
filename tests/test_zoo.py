"""The real gate must fail every wrong release in `zoo/`, and pass every harmless rewrite."""

import functools
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import optconform
from optconform.reports import files
from optconform.reports.baseline import encode

ZOO = Path(__file__).parent / "zoo"
RELEASE = runpy.run_path(str(ZOO / "release.py"))
CASES = RELEASE["CASES"]
USUAL = {"maximize_lost_under_amsgrad", "average_not_written_at_the_end", "complex_square_without_conjugate"}
"""The cases of the usual test run: one each for torch, Keras and optax."""
THOROUGH = {
    *("other_momentum_rule", "rate_off_by_1e5", "large_tensors_in_half", "maximize_negates_decay"),
    *("zero_grad_keeps_the_tensor", "velocity_in_place", "boundary_a_step_late", "cosine_as_a_square"),
    *("decay_lands_on_a_contiguous_copy", "inner_decay_dropped", "schedule_read_a_step_early"),
}
"""The others are slow tests."""


def cases(kind):
    for name, case in CASES.items():
        mark = pytest.mark.thorough if name in THOROUGH else pytest.mark.slow
        if case.kind == kind:
            yield pytest.param(name, marks=[] if name in USUAL else mark)


def failures(out):
    """What `junit.xml` holds against each target; empty if it passed."""
    found = ElementTree.parse(out / "junit.xml").iter("testcase")
    return {case.get("name"): case.findtext("failure", "") for case in found}


def copy_entries(baseline, originals):
    """Gives each target the entries of its original, so that the same correct code is measured only once."""
    held = files.load(baseline)
    findings = [
        replace(finding, target=name)
        for name, original in originals.items()
        for finding in held.findings
        if finding.target == original
    ]
    targets = {name: held.targets[original] for name, original in originals.items()}
    baseline.write_bytes(encode(replace(held, selection=list(originals), findings=findings, targets=targets)))


@pytest.fixture(scope="module")
def verdict(cli, tmp_path_factory, request):
    """A case's failures. All the selected cases of one file go through the gate together."""
    items = (item for item in request.session.items if "verdict" in getattr(item, "fixturenames", ()))
    selected = {item.callspec.params["name"]: CASES[item.callspec.params["name"]] for item in items}

    @functools.cache
    def gate(file):
        out = tmp_path_factory.mktemp(file)
        check = ["check", "--baseline", out / "baseline.json", "--out", out]
        bases = {f"release.py:{name}": case.base for name, case in selected.items() if case.file == file}
        originals = {base: target for target, base in bases.items()}
        before = cli(*check, "--update", *originals.values(), cwd=ZOO)
        if before.returncode:
            return before, out
        copy_entries(out / "baseline.json", {target: originals[base] for target, base in bases.items()})
        return cli(*check, cwd=ZOO, env={"ZOO_EDITED": "1"}), out

    def of(name):
        done, out = gate(CASES[name].file)
        assert done.returncode in (0, 1), done.stdout + done.stderr
        target = f"release.py:{name}"
        assert target in files.load(out / "results.json").targets, "its edits do not load"
        return failures(out)[target]

    return of


@pytest.mark.parametrize("name", list(cases("faults")))
def test_a_fault_fails_the_gate_with_its_true_cause_first(verdict, name):
    failure = verdict(name)
    assert failure
    first = failure.splitlines()[0].partition(": ")[2]
    assert [words for words in CASES[name].cause if not re.search(words, first, re.IGNORECASE)] == [], failure


@pytest.mark.parametrize("name", list(cases("rewrites")))
def test_a_rewrite_passes_the_gate(verdict, name):
    assert verdict(name) == ""


@pytest.mark.parametrize(
    ("expected", "bystander"),
    [
        pytest.param(
            {"torch.optim.Adam": "fused", "torch.optim.lr_scheduler.ExponentialLR": "learning rates"},
            "torch.optim.lr_scheduler.StepLR",
            id="torch",
            marks=pytest.mark.thorough,
        ),
        pytest.param(
            {
                "tf.keras.optimizers.SGD": "rule-2",
                "tf.compat.v1.train.MomentumOptimizer": "[Nn]esterov.*differ",
            },
            "tf.keras.optimizers.schedules.CosineDecay",
            id="tensorflow",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"optax.sgd": "[Nn]esterov"}, "optax.linear_schedule", id="optax", marks=pytest.mark.slow
        ),
    ],
)
def test_a_patched_built_in_fails_the_gate(cli, tmp_path, expected, bystander):
    before = cli("check", "--update", *expected, bystander, cwd=tmp_path)
    assert before.returncode == 0, before.stdout + before.stderr
    after = cli("check", cwd=tmp_path, env={"PYTHONPATH": str(ZOO / "patched")})
    assert after.returncode == 1, after.stdout + after.stderr
    found = failures(tmp_path / "optconform-out")
    assert found[bystander] == ""
    for target, word in expected.items():
        assert re.search(word, found[target].splitlines()[0]), found[target]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["velocity_in_place", "lerp"])
def test_no_seed_of_the_confirmation_run_raises_a_false_alarm(monkeypatch, name):
    monkeypatch.setenv("ZOO_EDITED", "1")
    rewritten = RELEASE["__getattr__"](name)
    for seed in range(20):
        findings = optconform.run(rewritten, seed=seed, record=False).findings
        assert {finding.status for finding in findings if finding.kind == "confirmation"} == {"identified"}, (
            seed
        )
