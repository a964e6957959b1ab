"""Finds findings by target and question, and gives each its address in the report."""

from collections import defaultdict
from collections.abc import Sequence

from . import summary
from .findings import Finding, Question, TargetId, key_of
from .model import Results
from .recipe import optimizer_target

_BULK = ("recording", "default")
"""The kinds that a report lists last, and leaves out first."""


def anchor(*parts: object) -> str:
    """Returns an element's id that depends only on what it is about, so that a link outlives the run."""
    return "f" + key_of(repr(parts).encode())


class Lookup:
    """An index of `results`. Only the first `most` questions get a row in the report, and so a link."""

    def __init__(self, results: Results, most: int | None = None) -> None:
        self.results = results
        self.targets: dict[TargetId, dict[Question, list[Finding]]] = defaultdict(dict)
        for finding in sorted(results.findings, key=lambda finding: finding.kind in _BULK):
            self.targets[finding.target_id].setdefault(finding.question, []).append(finding)
        asked = [(target_id, question) for target_id, own in self.targets.items() for question in own]
        rows = [(target_id, question) for target_id, question in asked if question.kind not in _BULK]
        rows += [(target_id, question) for target_id, question in asked if question.kind in _BULK]
        self.anchors = {
            (target_id, question): anchor(*target_id, question.text) for target_id, question in rows[:most]
        }
        self.listed = sorted({target_id for target_id, _ in self.anchors})
        self.unlisted = len(rows) - len(self.anchors)

    def questions(self, finding: Finding) -> dict[Question, list[Finding]]:
        """Returns all that is known of the finding's target in its environment."""
        return self.targets.get(finding.target_id, {})

    def defaults(self, finding: Finding) -> dict[str, str]:
        """Returns the default of each option of the finding's target."""
        known = self.questions(finding).items()
        return {
            question.case.name: found[0].answer for question, found in known if question.kind == "default"
        }

    def link(self, finding: Finding) -> str:
        """Returns the id of the finding's row; empty if the report has none."""
        return self.anchors.get((finding.target_id, finding.question), "")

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
        rival_ids = {rival.target_id for rival in rivals}
        names = []
        for target_id, own in summary.grouped(findings, lambda finding: finding.target_id).items():
            name = target_id.target
            if any(rival.target == name and rival != target_id for rival in rival_ids):
                name += f" in {self.release(*target_id)}"
            if target_id in rival_ids:
                name += f" on {summary.few(finding.path for finding in own)}"
            names.append(name)
        return names
