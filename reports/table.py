"""The findings as CSV, and as a DataFrame."""

import io
import re
from collections.abc import Mapping, Sequence
from csv import writer
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_TEXT = ("target", "path", "dtype", "trait", "status", "answer", "detail", "framework", "version")
_COLUMNS = {
    **dict.fromkeys(_TEXT, "object"),
    **dict.fromkeys(["step", "coordinate"], "Int64"),
    **dict.fromkeys(["observed", "expected", "bound", "error", "margin", "share"], "float64"),
}
_FORMULA = re.compile(r"[=+\-@\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[\d.e-]+")


def frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """Returns the table of `Results.rows`."""
    try:
        import pandas as pd
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "to_frame() needs pandas, which optconform does not install because it could move your NumPy. "
            "Install optconform's extra `pandas`, or run: pip install pandas",
            name="pandas",
        ) from None
    columns = {name: pd.Series([row[name] for row in rows], dtype=dtype) for name, dtype in _COLUMNS.items()}
    return pd.DataFrame(columns)


def csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns the text of `findings.csv`. A cell that a spreadsheet would run starts with `'`."""
    text = io.StringIO()
    table = writer(text, lineterminator="\n")
    table.writerow(_COLUMNS)
    table.writerows([_inert(row[name]) for name in _COLUMNS] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
