"""JUnit XML with a case for each target. It fails exactly when the command does."""

from collections import defaultdict
from xml.etree import ElementTree

from . import summary
from .model import Comparison, Results
from .terminal import printable


def render(results: Results, comparison: Comparison | None = None) -> bytes:
    """The bytes of `junit.xml`."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="optconform")

    def case(name: str, tag: str, lines: list[str]) -> None:
        element = ElementTree.SubElement(suite, "testcase", classname="optconform", name=printable(name))
        if lines:
            message = {} if tag == "system-out" else {"message": printable(lines[0])}
            ElementTree.SubElement(element, tag, message).text = printable("\n".join(lines))

    changed: dict[str, list[str]] = defaultdict(list)
    noted: dict[str, list[str]] = defaultdict(list)
    if comparison:
        for cause in comparison.failures:
            lines = [cause.title, *summary.explain(cause, comparison)]
            for target in {change.finding.target for change in cause.changes}:
                changed[target] += lines + [f"To accept: {comparison.accept}"] * bool(comparison.accept)
    for row in summary.rows(results):
        noted[row.target].append(f"{row.version}: {row.family} {row.rule}")
    for concern in summary.concerns(results):
        for target in {finding.target for finding in concern.findings}:
            noted[target] += [concern.title, concern.sentence]
    for target in sorted({*changed, *(finding.target for finding in results.findings)}):
        case(target, "failure" if target in changed else "system-out", changed.get(target) or noted[target])
    nothing = ["Nothing could be compared."] * bool(comparison and not comparison.compared)
    case("the run is complete", "error", results.problems + nothing)
    for name, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        suite.set(name, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
