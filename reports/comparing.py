"""What `compare` found, and its renderings for the terminal and as a page."""

from pathlib import Path

from msgspec import Struct
from rich.console import Console

from . import porting, summary
from .porting import Explanation, Series
from .terminal import printable, say


class Compared(Struct):
    """Two recipes, A and B, side by side."""

    first: str
    second: str
    steps: int
    versions: dict[str, str]
    explanation: Explanation | None = None
    """None if no difference was measured."""
    unmeasured: list[str] = []
    """The differences whose effect is not known."""
    doubts: list[str] = []
    """What could not be compared."""
    harmless: list[str] = []
    notes: list[str] = []
    schedules: dict[str, list[Series]] = {}
    """By role."""
    out: str = ""

    @property
    def differences(self) -> int:
        return len(self.unmeasured) + (len(self.explanation.effects) if self.explanation else 0)

    @property
    def exit_status(self) -> int:
        return 1 if self.differences or self.doubts else 0

    @property
    def headline(self) -> str:
        if self.differences:
            return f"They do not train alike: {summary.count(self.differences, 'difference')}."
        if self.doubts:
            return "No difference was found, but not everything could be compared."
        return f"They train alike, over {summary.count(self.steps, 'step')}."

    @property
    def lists(self) -> dict[str, list[str]]:
        """What follows the table, by heading."""
        headed = {
            "Differences that were not measured": self.unmeasured,
            "Not compared": self.doubts,
            "No difference on these recipes": self.harmless,
            "How they were read": self.notes,
        }
        return {heading: lines for heading, lines in headed.items() if lines}


def show(console: Console, compared: Compared) -> None:
    """Prints the verdict, then the differences, largest first."""
    for line in [f"A: {compared.first}", f"B: {compared.second}"]:
        say(console, line)
    console.print()
    say(console, compared.headline, "bold red" if compared.exit_status else "bold green")
    if compared.explanation:
        porting.show_differences(console, compared.explanation, "A", "B")
    for heading, lines in compared.lists.items():
        console.print()
        say(console, heading, "bold")
        porting.show_lines(console, lines)
    if compared.out:
        console.out(printable(f"\nReport: {Path(compared.out, 'report.html')}"), highlight=False)


def render(compared: Compared) -> str:
    """The text of the comparison's `report.html`."""
    from .html import pages

    schedules = [
        porting.plot(f"The {role} of both recipes at each step", series, role)
        for role, series in compared.schedules.items()
    ]
    return pages.render("compare.html", compared=compared, schedules=schedules, percent=porting.percent)
