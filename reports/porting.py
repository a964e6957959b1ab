"""What `port` found, and its renderings for the terminal and as a page."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from rich.console import Console
from rich.table import Table
from rich.text import Text

from . import summary
from .findings import Number
from .terminal import printable, say

GRADES = {
    "native": "it uses only the framework's own optimizers and schedules",
    "subclass": "it needs a small class or update of its own",
    "approximate": "it runs, but it is not known to reproduce the whole recipe",
    "none": "no working port could be written",
}
_COLOURS = ("blue", "orange", "green", "red", "ink", "muted")
_STYLES = ("solid", "dashed", "dotted")


class Effect(Struct, frozen=True):
    """One change to a run on the stand-in problem. A figure is None if the run diverged."""

    title: str
    drift: Number
    """The distance between the final parameters, relative to their size."""
    loss: Number
    """The relative change of the final training loss."""
    first: str = ""
    second: str = ""
    """What each side does."""


class Explanation(Struct, frozen=True):
    """The differences between two ways of training, each with its effect."""

    problem: str
    effects: list[Effect]
    """Largest first."""
    together: Effect | None
    yardstick: Effect
    harmless: list[str] = []

    @property
    def rows(self) -> list[Effect]:
        return [*self.effects, *filter(None, [self.together]), self.yardstick]

    @property
    def caveat(self) -> str:
        return (
            f"Each difference was measured alone on a stand-in for your model: {self.problem}. "
            "Drift is the relative distance between the final parameters. "
            "The last row shows how much chance alone does. "
            "Take the order as a guide; your figures will differ."
        )


class Proof(Struct, frozen=True):
    """The port against the original, where it first leaves its bound or else comes nearest to it."""

    matches: bool
    verified: int
    """How many steps were compared."""
    stretches: int
    step: int
    tensor: str
    residual: Number
    bound: Number
    margin: Number
    """The largest residual in units of its bound."""
    margins: list[tuple[int, Number]]
    """The same from each of some steps until the next."""
    precision: str = "float64"
    also: str = ""
    """The other trials that it passed, as a sentence."""


class Series(Struct, frozen=True):
    """Values at some steps."""

    name: str
    steps: list[int]
    values: list[float]


class Training(Struct, frozen=True):
    """Real training runs, each as its relative distance from the original's parameters."""

    description: str
    drifts: list[Series]


class Port(Struct):
    """Everything about one port."""

    recipe: str
    to: str
    steps: int
    versions: dict[str, str]
    assumption: str = ""
    naive: str = ""
    """The destination's optimizer that a naive port would use."""
    grade: str = "none"
    reasons: list[str] = []
    """Why it is no match."""
    settings: dict[str, str] = {}
    notes: list[str] = []
    schedules: list[Series] = []
    explanation: Explanation | None = None
    proof: Proof | None = None
    training: Training | None = None
    code: str = ""
    out: str = ""

    @property
    def exit_status(self) -> int:
        return 0 if self.grade in ("native", "subclass") else 1

    @property
    def headline(self) -> str:
        if self.grade == "none":
            return f"There is no {self.to} port of {self.recipe}."
        if self.exit_status:
            return f"The {self.to} port of {self.recipe} is only approximate."
        if self.proof and self.proof.verified < self.steps:
            return f"The {self.to} port matches {self.recipe} on the steps that were verified."
        return f"The {self.to} port matches {self.recipe}."

    @property
    def advice(self) -> str:
        """What to do with a port that is no match."""
        if self.grade == "none":
            return "Port this optimizer by hand, and check the result with `optconform compare`."
        if self.grade == "approximate":
            return (
                "Before you train with ported.py, add by hand what is named here, or accept the difference."
            )
        return ""

    @property
    def evidence(self) -> list[str]:
        """What the proof covered, and what it found."""
        if not (proof := self.proof):
            return []
        covered = f"all {summary.count(self.steps, 'step')}."
        if proof.verified < self.steps:
            covered = (
                f"{proof.verified:,} of {self.steps:,} steps, in {proof.stretches:,} stretches that cover "
                "the start, the end and every change of phase. Add --verify-all for the rest."
            )
        residual, bound = (summary.number(n, 2) for n in (proof.residual, proof.bound))
        return [
            f"The original and ported.py ran in their own frameworks, in {proof.precision}, for {covered}",
            f"{'Closest to failing' if proof.matches else 'First failure'}: at step {proof.step:,}, they put "
            f"{proof.tensor} {residual} apart, where rounding allows {bound}.",
            *filter(None, [proof.also]),
        ]


def percent(share: Number, sign: str = "") -> str:
    """A share as a percentage that keeps two digits when it is small."""
    if share is None:
        return "diverges"
    if abs(share) < 1e-5:
        return "<0.001%"
    return f"{100 * share:{sign}{',.0f' if abs(share) >= 0.1 else '.2g'}}%"


def show_differences(console: Console, explanation: Explanation, first: str, second: str) -> None:
    """Prints the table of differences, with a column for what each side does."""
    table = Table(box=None, padding=(0, 0, 0, 2))
    for heading in ("Difference", "Drift", "Loss", first, second):
        table.add_column(Text(printable(heading)), no_wrap=heading in ("Drift", "Loss"), overflow="fold")
    for row in explanation.rows:
        cells = (row.title, percent(row.drift), percent(row.loss, "+"), row.first, row.second)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console.print(table)
    show_lines(console, [explanation.caveat])


def show_lines(console: Console, lines: Iterable[str]) -> None:
    """Prints indented lines."""
    for line in lines:
        say(console, line, first="  ", rest="    ")


def show(console: Console, ported: Port) -> None:
    """Prints the assumption, what was read, the differences and the verdict."""
    if ported.assumption:
        say(console, f"ASSUMED: {ported.assumption}", "bold yellow")
    if ported.settings:
        console.print()
        say(console, "The recipe", "bold")
    show_lines(console, [*(f"{name}: {words}" for name, words in ported.settings.items()), *ported.notes])
    if explanation := ported.explanation:
        console.print()
        say(console, f"Differences from the naive port ({ported.naive} with the same numbers)", "bold")
        if explanation.effects:
            show_differences(console, explanation, "The recipe", "The naive port")
        else:
            show_lines(console, ["None affects this recipe."])
        if explanation.harmless:
            console.print()
            say(console, "No effect on this recipe", "bold")
            show_lines(console, explanation.harmless)
    console.print()
    say(console, ported.headline, "bold red" if ported.exit_status else "bold green")
    show_lines(
        console,
        [
            f"Grade: {ported.grade} ({GRADES[ported.grade]}).",
            *ported.reasons,
            *filter(None, [ported.advice]),
            *ported.evidence,
        ],
    )
    console.print()
    if not ported.out:
        say(console, "No file was written or replaced.")
        return
    if ported.grade != "none":
        console.out(printable(f"Code: {Path(ported.out, 'ported.py')}"), highlight=False)
    console.out(printable(f"Report: {Path(ported.out, 'report.html')}"), highlight=False)


def plot(description: str, series: Sequence[Series], label: str, logarithmic: bool = False) -> Any:
    """Some series in one figure."""
    from .html import figures

    curves = [
        figures.Curve(
            each.name,
            each.steps,
            [math.log10(max(value, 1e-17)) for value in each.values] if logarithmic else each.values,
            _COLOURS[index % len(_COLOURS)],
            _STYLES[index % len(_STYLES)] if len(each.steps) > 1 else "circles",
        )
        for index, each in enumerate(series)
    ]
    return figures.plot(description, curves, y_label=label, size=(380, 190))


def render(ported: Port) -> str:
    """The text of the port's `report.html`."""
    from .html import pages

    drawn: dict[str, Any] = {"schedules": [], "margins": None, "training": None}
    for role in dict.fromkeys(each.name for each in ported.schedules):
        own = [each for each in ported.schedules if each.name == role]
        own = [Series(f"up to {max(s.values):g}" if len(own) > 1 else "", s.steps, s.values) for s in own]
        drawn["schedules"].append(plot(f"The recipe's {role} at each step", own, role))
    if proof := ported.proof:
        steps = [step for step, _ in proof.margins]
        residuals = Series("difference", steps, [math.inf if m is None else m for _, m in proof.margins])
        both = [residuals, Series("what rounding allows", steps, [1.0] * len(steps))]
        drawn["margins"] = plot("The difference at each step", both, "log₁₀ (difference / allowed)", True)
    if training := ported.training:
        drawn["training"] = plot("Each port's drift in training", training.drifts, "log₁₀ drift", True)
    return pages.render("port.html", port=ported, drawn=drawn, grades=GRADES, percent=percent)
