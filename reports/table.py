"""The findings as a DataFrame, and as CSV."""

import pandas as pd

from .model import Results

_TEXT = ("target", "path", "dtype", "trait", "status", "answer", "detail")
_GAP = ("step", "coordinate", "observed", "expected", "bound", "error", "margin")


def frame(results: Results) -> pd.DataFrame:
    """One row for each finding, with its framework's version and its gap."""
    findings = results.findings
    frameworks = [
        results.targets[f.target].framework if f.target in results.targets else "" for f in findings
    ]
    columns = {name: pd.Series([getattr(f, name) for f in findings], dtype=object) for name in _TEXT}
    versions = [results.environments[f.environment].versions for f in findings]
    columns["framework"] = pd.Series(frameworks, dtype=object)
    columns["version"] = pd.Series(
        [v.get(k, "") for v, k in zip(versions, frameworks, strict=True)], dtype=object
    )
    for name in _GAP:
        dtype = "Int64" if name in ("step", "coordinate") else "float64"
        columns[name] = pd.Series([f.gap and getattr(f.gap, name) for f in findings], dtype=dtype)
    return pd.DataFrame(columns)


def csv(results: Results) -> str:
    """The text of `findings.csv`. A cell that a spreadsheet would run as a formula starts with `'`."""
    table = frame(results)
    for name in (*_TEXT, "framework", "version"):
        table[name] = table[name].str.replace(r"^(?=[=+\-@\t\r])(?!-[\d.e-]+\Z)", "'", regex=True)
    return table.to_csv(index=False, lineterminator="\n")
