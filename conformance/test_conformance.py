"""The suite that `pytest --pyargs optconform` runs: each optimizer against what its framework documents."""

import pytest
from msgspec.structs import replace

from optconform.documented import DOCUMENTED, FAULTS, Fault, laws_of
from optconform.recording import laws_causes
from optconform.recording.laws import BROKEN
from optconform.reports.findings import AGREEMENT, LAW, Finding
from optconform.reports.lookup import Lookup
from optconform.reports.model import Results

_MOMENTUM = [target for target, answers in DOCUMENTED.items() if answers["family"] == "sgd"]


def _findings(results: Results, target: str) -> list[Finding]:
    if target not in results.targets:
        pytest.skip(f"{target} is not installed")
    return [f for f in results.findings if f.target == target and f.status != "unsupported"]


def _is_known_fault(finding: Finding) -> bool:
    return any(fault.covers(finding) for fault in FAULTS)


def _apart_from_known_faults(results: Results, target: str) -> list[Finding]:
    return [f for f in _findings(results, target) if not _is_known_fault(f)]


def _message(findings: list[Finding]) -> str:
    return "\n".join(f"{f.label}: {f.status}, {f.outcome}. {f.detail}" for f in findings)


@pytest.mark.parametrize(
    ("target", "trait", "answer"),
    [(target, *pair) for target, answers in DOCUMENTED.items() for pair in answers.items()],
)
def test_documented(optconform_results: Results, target: str, trait: str, answer: str) -> None:
    asked = [f for f in _apart_from_known_faults(optconform_results, target) if f.kind == trait]
    wrong = [finding for finding in asked if answer not in finding.possible_answers]
    assert not wrong, _message(wrong)
    assert any(finding.status == "identified" for finding in asked), f"no probe identified its {trait}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", DOCUMENTED)
def test_rule_predicts_a_long_run(optconform_results: Results, target: str, dtype: str) -> None:
    runs = [f for f in _findings(optconform_results, target) if (f.trait, f.dtype) == ("confirmation", dtype)]
    assert {finding.answer for finding in runs} == {"confirmed"}, _message(runs)


@pytest.mark.parametrize("target", DOCUMENTED)
def test_no_new_fault(optconform_results: Results, target: str) -> None:
    findings = [f for f in _apart_from_known_faults(optconform_results, target) if f.kind != LAW]
    lookup = Lookup(optconform_results)
    known = {f.question for f in _findings(optconform_results, target) if _is_known_fault(f)}
    wrong = [f for f in findings if f.kind != AGREEMENT and lookup.is_fault(f)]
    # Paths disagree wherever one of them has a known fault.
    wrong += [f for f in findings if f.kind == AGREEMENT and not known.issuperset(f.about)]
    assert not wrong, _message(wrong)


@pytest.mark.parametrize(
    ("target", "law"),
    [(target, law) for target in DOCUMENTED for law in laws_of(target)],
)
def test_law(optconform_results: Results, target: str, law: str) -> None:
    if not any((f.kind, f.case.name) == (LAW, law) for f in _findings(optconform_results, target)):
        pytest.skip("this release cannot express it")
    new = _apart_from_known_faults(optconform_results, target)
    broken = [f for f in new if (f.kind, f.case.name, f.answer) == (LAW, law, BROKEN)]
    causes = laws_causes.causes(replace(optconform_results, findings=broken))
    assert not broken, "\n".join(cause.title for cause in causes)


@pytest.mark.parametrize(
    ("target", "fault"), [pytest.param(f.target, f, id=f"{f.target}-{f.name}") for f in FAULTS]
)
def test_known_fault(
    optconform_results: Results, target: str, fault: Fault, request: pytest.FixtureRequest
) -> None:
    results = optconform_results
    findings = list(filter(fault.covers, _findings(results, target)))
    if not findings:
        pytest.skip("this release does not have the path")
    request.applymarker(pytest.mark.xfail(reason=fault.reason, strict=fault.is_expected(results)))
    wrong = list(filter(Lookup(results).is_fault, findings))
    assert not wrong, _message(wrong)


@pytest.mark.parametrize("target", _MOMENTUM)
def test_a_constant_rate_hides_the_rule(optconform_results: Results, target: str) -> None:
    found = {f.status for f in _findings(optconform_results, target) if f.trait == "momentum-rule:constant"}
    assert found == {"indistinguishable"}


@pytest.mark.parametrize(
    ("target", "case", "answer"),
    [
        (target, case, "equals-textbook" if DOCUMENTED[target]["momentum-rule"] in rules else "differs")
        for target in _MOMENTUM
        for case, rules in {
            "constant": ["rule-1", "rule-2"],
            "step-drop": ["rule-1"],
            "cycling-momentum": [],
        }.items()
    ],
)
def test_nesterov_on_the_ravine(optconform_results: Results, target: str, case: str, answer: str) -> None:
    """The stored form is the textbook's look-ahead at a constant α: under rule 2, at a constant η too."""
    found = {f.answer for f in _findings(optconform_results, target) if f.trait == f"look-ahead:{case}"}
    assert found == {answer}
