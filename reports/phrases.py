"""A finding, and a difference between two, in an engineer's words."""

from collections.abc import Iterable

from . import summary
from .findings import AGREEMENT, LAW, OBJECT, Finding, Gap, option_text

_TOPICS = {
    "confirmation": "test run against its rule",
    "recording": "recorded run",
    "inputs": "gradient after the step",
    "epsilon": "place of ε",
    "epsilon-with-momentum": "place of ε with momentum",
    "amsgrad": "AMSGrad",
    "nesterov": "Nesterov",
    "look-ahead": "Nesterov's look-ahead",
    "zero-rate": "learning rate of 0",
    "zero-momentum": "momentum of 0",
    "overflow-step": "overflow under loss scaling",
    "overflow-count": "step count after an overflow",
    "sparse-repeats": "repeated rows in a sparse gradient",
    "sparse-rows": "rows absent from a sparse gradient",
    "restore": "resuming from a checkpoint",
    "arithmetic": "precision of the step",
    "shape": "formula",
    "load": "loading",
    AGREEMENT: "agreement with the first path",
}
"""The kinds of finding whose own name would not tell a newcomer what they are about."""
_LAWS = {
    "finite": "zero gradients",
    "resume": "resuming",
    "gradient": "reused gradient tensors",
    "layout": "memory layout",
    "groups": "parameter groups",
    "maximize": "maximizing",
    "tensor-rate": "a tensor as the learning rate",
    "complex": "complex parameters",
}
_FAILURES = {
    "inexpressible": "cannot express it",
    "rejected": "refuses these arguments",
    "raises": "raises an exception",
    "crashed": "crashes",
    "hung": "hangs",
    "stopped": "was stopped",
    "no-hardware": "needs other hardware",
}
_FAMILIES = {"sgd": "SGD", "rmsprop": "RMSprop", "nadam": "NAdam"}
_SMALLEST_PERCENTAGE = 0.01


def family(name: str) -> str:
    return _FAMILIES.get(name, name.capitalize())


def subject(kind: str) -> str:
    """Returns what findings of a kind are about."""
    return _TOPICS.get(kind, kind.replace("-", " "))


def law(name: str) -> str:
    """Returns what a law is about."""
    return _LAWS.get(name, name)


def topic(finding: Finding) -> str:
    """Returns what a finding is about, with its case."""
    if finding.kind == "default":
        return f"default of {finding.case.name}"
    if finding.kind == LAW:
        return f"law: {finding.case.name}"
    case = circumstances(finding) or finding.case.name.replace(",", ", ")
    return f"{subject(finding.kind)}: {case}" if case else subject(finding.kind)


def circumstances(finding: Finding) -> str:
    """Returns the options and events of a finding's case."""
    options = [option_text(name, value) for name, value in finding.case.options.items()]
    events = []
    for name, value in finding.case.events.items():
        words = name.replace("-", " ")
        events.append(words if value is True or value == OBJECT else f"{words}: {value}")
    return ", ".join(options + events)


def outcome(finding: Finding) -> str:
    """Returns what was found, in a few words."""
    if finding.failure:
        return _FAILURES.get(finding.failure, finding.failure)
    if finding.recording:
        return "recorded"
    if finding.status == "unknown":
        return "fits no known rule"
    if finding.status == "indistinguishable":
        return f"cannot tell between {summary.listed(finding.candidates)}"
    return finding.answer


def places(findings: Iterable[Finding]) -> str:
    """Returns exactly the paths and dtypes of these findings, as in "on fused in float32"."""
    by_path = summary.grouped(findings, lambda finding: finding.path)
    dtypes = {path: summary.listed(sorted({f.dtype for f in own} - {""})) for path, own in by_path.items()}
    parts = []
    for dtype, paths in summary.grouped(dtypes, dtypes.__getitem__).items():
        parts.append(f"on {summary.listed(paths)} in {dtype}" if dtype else f"on {summary.listed(paths)}")
    return "; ".join(parts)


def share(size: float, whole: str = "the update") -> str:
    """Returns a size as a share of `whole`, as in "4% of the update"."""
    if size >= 2:
        return f"{_two_digits(size)} times {whole}"
    if 100 * size < _SMALLEST_PERCENTAGE:
        return f"less than {_SMALLEST_PERCENTAGE}% of {whole}"
    return f"{percentage(size)} of {whole}"


def percentage(size: float) -> str:
    """Returns a share to two digits, as in "4.1%"."""
    return f"{_two_digits(100 * size)}%"


def _two_digits(value: float) -> str:
    """Rounded, but with no exponent: 1234.5 is "1,200"."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.7g}"


def values(gap: Gap) -> tuple[str, str]:
    """Returns the expected and the observed value, with the digits that it takes to tell them apart."""
    for digits in (4, 7, 16):
        pair = summary.number(gap.expected, digits), summary.number(gap.observed, digits)
        if summary.number(gap.expected, digits - 1) != summary.number(gap.observed, digits - 1):
            break
    return pair


def gap_sentence(gap: Gap) -> str:
    """Returns where a run leaves the expected one, and by how much."""
    expected, observed = values(gap)
    size = f" The difference is up to {share(gap.share)}." if gap.share else ""
    return f"At step {gap.step}, element {gap.coordinate} should be {expected}, and is {observed}.{size}"
