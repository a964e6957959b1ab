"""The laws in one call, for the tests of an optimizer's or scheduler's author."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from optconform.reports.changes import Cause
from optconform.reports.findings import LAW

from .api import run
from .errors import BadInput, CannotMeasure
from .recording import laws_causes
from .recording.laws import BROKEN, LAWS


def assert_keeps_laws(target: Any, *, excepting: Collection[str] = ()) -> None:
    """Asserts that an optimizer or scheduler keeps every law that applies to it, on every path.

    `target` is a class, a scheduler function, or a name or glob as on the command line. `excepting` names
    laws, such as `"complex"`, or one dtype of a law, such as `"finite:float16"`, that it need not keep.
    """
    __tracebackhide__ = True
    excepted = [excepting] if isinstance(excepting, str) else list(excepting)
    choices = {*LAWS, *(f"{law}:{dtype}" for law in LAWS for dtype in ("float32", "float16", "bfloat16"))}
    if unknown := [name for name in excepted if name not in choices]:
        raise BadInput(f"There is no law {unknown[0]!r}. Choose from: {', '.join(LAWS)}.")
    results = run(target, record=False, laws=True)
    if results.problems:
        raise CannotMeasure(" ".join(results.problems))
    if any(each.kind == "recipe" for each in results.targets.values()):
        raise BadInput("Give the optimizer's class. Laws are not checked for a function that builds one.")
    asked = [
        finding
        for finding in results.findings
        if finding.kind == LAW
        and not {finding.case.name, f"{finding.case.name}:{finding.dtype}"} & {*excepted}
    ]
    if not any(finding.answer for finding in asked):
        why = next((finding.detail for finding in [*asked, *results.findings] if finding.detail), "")
        raise CannotMeasure(f"No law could be checked. {why}".strip())
    if any(finding.answer == BROKEN for finding in asked):
        causes = laws_causes.causes(replace(results, findings=asked))
        raise AssertionError("\n".join(map(_message, causes)))


def _message(cause: Cause) -> str:
    targets = ", ".join(dict.fromkeys(finding.target for finding in cause.findings))
    return f"{targets}: {cause.what}. Affects: {cause.affects}"
