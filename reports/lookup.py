"""Finds findings by target and trait, and gives each its address in the report."""

from collections import defaultdict
from collections.abc import Sequence

from . import summary
from .model import Finding, Results, key_of


def anchor(*parts: object) -> str:
    """An element's id that depends only on what it is about, so that a link outlives the run."""
    return "f" + key_of(repr(parts).encode())


class Lookup:
    """`results`, indexed. The report lists `most` of its traits, recordings last."""

    def __init__(self, results: Results, most: int = 10**9) -> None:
        self.results = results
        self.targets: dict[tuple[str, int], dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        """By target and environment, then by trait."""
        for finding in results.findings:
            self.targets[finding.target, finding.environment][finding.trait].append(finding)
        rows = [(*place, trait) for place, traits in self.targets.items() for trait in traits]
        rows.sort(key=lambda row: row[2].startswith(("recording:", "default:")))
        self.anchors = {row: anchor(*row) for row in rows[:most]}
        self.listed = sorted({row[:2] for row in self.anchors})
        self.unlisted = len(rows) - len(self.anchors)

    def traits(self, finding: Finding) -> dict[str, list[Finding]]:
        """All that is known of the finding's target in its environment."""
        return self.targets.get((finding.target, finding.environment), {})

    def link(self, finding: Finding) -> str:
        """The id of the finding's row; empty if the report has none."""
        return self.anchors.get((finding.target, finding.environment, finding.trait), "")

    def framework(self, target: str) -> str:
        return self.results.targets[target].framework if target in self.results.targets else ""

    def release(self, target: str, environment: int) -> str:
        """The target's framework and its version."""
        name = self.framework(target)
        return f"{name} {self.results.environments[environment].versions.get(name, '')}".strip()

    def question(self, finding: Finding) -> str:
        trait = self.results.traits.get(finding.kind)
        return trait.question if trait else ""

    def meaning(self, finding: Finding, answer: str = "") -> str:
        """The formula or sentence for the finding's answer, or for another answer to its trait."""
        trait = self.results.traits.get(finding.kind)
        return trait.answers.get(answer or finding.answer, "") if trait else ""

    def is_fault(self, finding: Finding) -> bool:
        """Whether it is unexplained, raised, or has an answer that no framework intends."""
        return summary.is_amiss(finding, self.results)

    def holders(self, findings: Sequence[Finding], answers: Sequence[Sequence[Finding]]) -> list[str]:
        """The targets of `findings`, with a release or paths where that target also has other `answers`."""
        others = {(f.target, f.environment) for each in answers if each is not findings for f in each}
        divided, paths = {target for target, _ in others}, defaultdict(list)
        for finding in findings:
            paths[finding.target, finding.environment].append(finding.path)
        return [
            place[0]
            + f" in {self.release(*place)}" * (place[0] in divided and len(self.results.environments) > 1)
            + f" on {summary.few(on)}" * (place in others)
            for place, on in paths.items()
        ]
