"""The story as JUnit XML, with a case for each target. It fails exactly when the command does."""

from collections import defaultdict
from xml.etree import ElementTree

from . import story
from .comparison import Comparison
from .model import Results
from .wrapping import printable


def render(results: Results, comparison: Comparison | None = None) -> bytes:
    """Returns the bytes of `junit.xml`."""
    told = story.tell(results, comparison)
    failures, notes = _by_target(told)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="optconform")
    for target in sorted({*failures, *(finding.target for finding in results.findings)}):
        case = _case(suite, target, results.seconds.get(target, 0))
        if target in failures:
            ending = [f"Versions: {', '.join(told.versions)}"]
            if told.accept:
                ending.append(f"To accept these changes, run: {told.accept}")
            _add(case, "failure", failures[target] + ending)
        _add(case, "system-out", notes[target])
    whole = _case(suite, "the run is complete", 0)
    errors = list(results.problems)
    if comparison and not comparison.compared and not comparison.accepted:
        errors.append("Nothing could be compared.")
    _add(whole, "error", errors)
    _add(whole, "system-out", [told.verdict.headline, told.covered, *notes[""]])
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": str(len(suite.findall("*/error"))),
        "time": f"{sum(float(case.attrib['time']) for case in suite):.3f}",
    }
    suite.attrib |= totals
    root.attrib |= totals
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _by_target(told: story.Story) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The lines of each target's failures, and of its other items. Those of no target are under ""."""
    failures: dict[str, list[str]] = defaultdict(list)
    notes: dict[str, list[str]] = defaultdict(list)
    for row in told.rules:
        notes[row.target].append(f"{row.release}: {row.rule}")
    for section in told.sections:
        for item in section.items:
            for target in item.targets or [""]:
                if section.fails:
                    failures[target] += [item.title, *item.lines]
                else:
                    notes[target] += [f"{section.title}: {item.title}", *item.lines]
    return failures, notes


def _case(suite: ElementTree.Element, name: str, seconds: float) -> ElementTree.Element:
    attributes = {"classname": "optconform", "name": printable(name), "time": f"{seconds:.3f}"}
    return ElementTree.SubElement(suite, "testcase", attributes)


def _add(case: ElementTree.Element, tag: str, lines: list[str]) -> None:
    if lines:
        message = {} if tag == "system-out" else {"message": printable(lines[0])}
        ElementTree.SubElement(case, tag, message).text = printable("\n".join(filter(None, lines)))
