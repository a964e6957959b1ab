"""The findings as a DataFrame, and as CSV."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

_TEXT = ("target", "path", "dtype", "trait", "status", "answer", "detail", "framework", "version")
_TYPES = {
    **dict.fromkeys(_TEXT, "object"),
    **dict.fromkeys(["step", "coordinate"], "Int64"),
    **dict.fromkeys(["observed", "expected", "bound", "error", "margin", "share"], "float64"),
}


def frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """The table of `Results.rows`."""
    return pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=_TYPES[name]) for name in _TYPES})


def csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """The text of `findings.csv`. A cell that a spreadsheet would run as a formula starts with `'`."""
    table = frame(rows)
    for name in _TEXT:
        table[name] = table[name].str.replace(r"^(?=[=+\-@\t\r])(?!-[\d.e-]+\Z)", "'", regex=True)
    return table.to_csv(index=False, lineterminator="\n")
