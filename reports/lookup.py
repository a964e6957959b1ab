"""Finds findings by target and question, and gives each its address in the report."""

from collections import defaultdict
from collections.abc import Sequence

from . import summary
from .findings import Finding, Question, key_of
from .model import Results
from .recipe import optimizer_target

_BULK = ("recording", "default")
"""The kinds that a report lists last, and leaves out first."""


def anchor(*parts: object) -> str:
    """Returns an element's id that depends only on what it is about, so that a link outlives the run."""
    return "f" + key_of(repr(parts).encode())


class Lookup:
    """`results`, indexed. The report lists `most` of its questions."""

    def __init__(self, results: Results, most: int = 10**9) -> None:
        self.results = results
        self.targets: dict[tuple[str, int], dict[Question, list[Finding]]] = defaultdict(dict)
        """By target and environment, then by question."""
        for finding in sorted(results.findings, key=lambda finding: finding.kind in _BULK):
            self.targets[finding.target, finding.environment].setdefault(finding.question, []).append(finding)
        rows = [(*place, question) for place, questions in self.targets.items() for question in questions]
        rows.sort(key=lambda row: row[2].kind in _BULK)
        self.anchors = {
            (target, environment, question): anchor(target, environment, question.text)
            for target, environment, question in rows[:most]
        }
        self.listed = sorted({(target, environment) for target, environment, _ in self.anchors})
        self.unlisted = len(rows) - len(self.anchors)

    def questions(self, finding: Finding) -> dict[Question, list[Finding]]:
        """Returns all that is known of the finding's target in its environment."""
        return self.targets.get((finding.target, finding.environment), {})

    def defaults(self, finding: Finding) -> dict[str, str]:
        """Returns the default of each option of the finding's target."""
        known = self.questions(finding).items()
        return {
            question.case.name: found[0].answer for question, found in known if question.kind == "default"
        }

    def link(self, finding: Finding) -> str:
        """Returns the id of the finding's row; empty if the report has none."""
        return self.anchors.get((finding.target, finding.environment, finding.question), "")

    def framework(self, target: str) -> str:
        known = self.results.targets.get(target)
        return known.framework if known else ""

    def as_typed(self, target: str) -> str:
        """Returns the name to give on the command line. A recipe's later optimizers come with the recipe."""
        for name, known in self.results.targets.items():
            optimizers = known.recipe.optimizers if known.recipe else []
            if any(optimizer_target(name, index) == target for index in range(len(optimizers))):
                return name
        return target

    def release(self, target: str, environment: int) -> str:
        """Returns the package that the target comes from, and its version."""
        known = self.results.targets.get(target)
        package = (known.library or known.framework) if known else ""
        return f"{package} {self.results.environments[environment].versions.get(package, '')}".strip()

    def wording(self, finding: Finding) -> str:
        """Returns the question that the finding answers."""
        trait = self.results.traits.get(finding.kind)
        return trait.question if trait else ""

    def meaning(self, finding: Finding, answer: str = "") -> str:
        """Returns the formula or sentence for the finding's answer, or for another answer to its question."""
        trait = self.results.traits.get(finding.kind)
        return trait.answers.get(answer or finding.answer, "") if trait else ""

    def is_fault(self, finding: Finding) -> bool:
        """Returns whether it is unexplained, raised, or has an answer that no framework intends."""
        trait = self.results.traits.get(finding.kind)
        return finding.status in ("unknown", "error") or bool(trait and finding.answer in trait.faults)

    def holders(self, findings: Sequence[Finding], rivals: Sequence[Finding]) -> list[str]:
        """Returns the targets of `findings`. One that is among `rivals` too gets its release or its paths."""
        divided = {(rival.target, rival.environment) for rival in rivals}
        names = []
        for place, own in summary.grouped(findings, lambda f: (f.target, f.environment)).items():
            name, environment = place
            if any(target == name and other != environment for target, other in divided):
                name += f" in {self.release(*place)}"
            if place in divided:
                name += f" on {summary.few(finding.path for finding in own)}"
            names.append(name)
        return names
