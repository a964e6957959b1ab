"""The HTML report."""

from .model import Comparison, Results


def render(results: Results, comparison: Comparison | None = None) -> str:
    """The text of `report.html`."""
    return ""
