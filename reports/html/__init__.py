"""The HTML report."""

from .report import LARGEST, render

__all__ = ["LARGEST", "render"]
