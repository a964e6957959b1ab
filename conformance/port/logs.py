"""Reads a schedule from a log of TensorBoard, Weights & Biases, Keras's CSVLogger or Lightning."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from optconform.errors import BadInput
from optconform.reports import summary
from optconform.reports.files import read_text

LARGEST = 128 * 2**20
_HEADER_WITHIN = 50
_STEP = re.compile(r"(trainer/)?(global[_ ]?|_)?steps?|iter(ation)?s?")
_EPOCH = re.compile(r"epochs?")
_RATE = re.compile(r"(?<![a-z])(lr|learning[ _-]?rate)(?![a-z])")
_NOT_A_RATE = re.compile(r"(__min|__max|-momentum|-weight_decay)(/|$)")
_BLANK = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’\s]\d{3})+")

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""


@dataclass(frozen=True)
class Log:
    """The rate at those steps of the run that the log has."""

    steps: np.ndarray
    rates: np.ndarray
    notes: list[str]
    """How it was read."""
    gap: str
    """Why it is incomplete; empty if it has every step."""


def read(path: Path, steps: int, steps_per_epoch: int | None = None, column: str | None = None) -> Log:
    """The rates that a log gives for a run of `steps`. Raises `BadInput` where it cannot be sure of them."""
    text = read_text(path, LARGEST)
    try:
        header, rows = _table(text, column)
        clock = _find(header, _STEP) + _find(header, _EPOCH)
        name, found, changed, has_zero = _series(header, rows, clock[0] if clock else None, column)
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}: {error}.") from None
    times, rates = (np.array(each) for each in zip(*sorted(found.items()), strict=True))
    notes = [f"The rate comes from the column “{name}” of {path.name}."]
    notes += ["It has no column of steps, so each row is taken as one step."] * (not clock)
    notes += ["Where it gives a step several rates, as after a restart, the last one counts."] * changed
    by_epoch = bool(clock) and not _find(header, _STEP)
    if by_epoch and not steps_per_epoch:
        raise BadInput(f"{path} has a row for each epoch. Say how long one is with --steps-per-epoch.")

    length = steps_per_epoch or 1
    epochs = math.ceil(steps / length)
    if not has_zero and times[0] == 1 and times[-1] == len(times) and (by_epoch or len(times) >= epochs):
        times = times - 1
        notes.append("It counts from 1, so its first row is taken as the start.")
    if length > 1 and (by_epoch or times[-1] + 1 == len(times) == epochs > 1):
        notes.append(f"It has a row an epoch, and each rate is taken to hold for {length:,} steps.")
        kept = times < epochs
        times = (times[kept, None] * length + np.arange(length)).ravel()
        rates = np.repeat(rates[kept], length)
    times, rates = times[times < steps], rates[times < steps]
    if not rates.any():
        raise BadInput(f"{path} has no rate above 0 within the first {summary.count(steps, 'step')}.")
    return Log(times, rates, notes, _gap(path, times, steps))


def _gap(path: Path, times: np.ndarray, steps: int) -> str:
    if len(times) == steps:
        return ""
    share = f"{len(times):,} of {steps:,} steps"
    if times[-1] + 1 == len(times):
        return f"{path.name} is incomplete: it ends after {share}. Its last rate is held."
    return f"{path.name} is thinned, so it is incomplete: it has {share}. The rates in between are a guess."


def _find(header: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [index for index, name in enumerate(header) if pattern.fullmatch(name.lower())]


def _rate_columns(header: Sequence[str], column: str | None) -> list[int]:
    names = [name.lower() for name in header]
    if column:
        exact = [index for index, name in enumerate(header) if name == column.strip()]
        return exact or [index for index, name in enumerate(names) if name == column.strip().lower()]
    if "value" in names and any(re.fullmatch("wall.?time", name) for name in names):
        return [names.index("value")]
    keys = [name.rpartition(" - ")[2] for name in names]  # what comes before is the name of a run
    return [index for index, key in enumerate(keys) if _RATE.search(key) and not _NOT_A_RATE.search(key)]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and not re.match(r"#(?!N/A)", cells[0]):
            yield reader.line_num, cells


def _table(text: str, column: str | None) -> tuple[list[str], Iterator[Row]]:
    """The header, which may have a title above it, and the rows under it."""
    if not text or text.isspace():
        raise BadInput("it is empty")
    candidates = []
    for delimiter in ",;\t|":
        for line, cells in itertools.islice(_rows(text[: 2**16], delimiter), _HEADER_WITHIN):
            has_clock = bool(_find(cells, _STEP) or _find(cells, _EPOCH))
            if has_clock or (len(cells) == 1 and _RATE.fullmatch(cells[0].lower())):
                candidates.append((has_clock, len(cells), -line, delimiter))
            elif len(cells) == 1 and cells[0] == column:
                candidates.append((False, 1, -line, delimiter))
    if not candidates:
        raise BadInput("it has no header with a column called step or epoch. Export the log as CSV")
    _, width, line, delimiter = max(candidates)
    rows = itertools.dropwhile(lambda row: row[0] < -line, _rows(text, delimiter if width > 1 else ";"))
    return next(rows)[1], rows


def _number(cell: str, line: int, what: str) -> float:
    try:
        value = float(cell.lstrip("'").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < 2**53 or "_" in cell or (what == "step" and value % 1):
        raise BadInput(f"line {line} has {cell[:40]!r} where a {what} should be")
    return value


def _steps(cells: Sequence[tuple[int, str]]) -> list[int]:
    # 1.000 is one where every step is written with three decimals, and a thousand where some have none.
    grouped = any(cell.isdigit() or len(re.findall(r"\D", cell)) > 1 for _, cell in cells)
    plain = ((line, re.sub(r"\D", "", c) if grouped and _GROUPED.fullmatch(c) else c) for line, c in cells)
    return [int(_number(cell, line, "step")) for line, cell in plain]


def _series(
    header: list[str], rows: Iterator[Row], clock: int | None, column: str | None
) -> tuple[str, dict[int, float], bool, bool]:
    """The rate column's name and value at each time, whether a row overrode one, and whether any is at 0."""
    columns, names = _rate_columns(header, column), summary.few(filter(None, header), 12)[:600]
    if not columns and column:
        raise BadInput(f"it has no column {column!r}. Its columns are: {names}")
    if not columns:
        raise BadInput(f"it has no learning-rate column. If one of these is, give --lr-column: {names}")
    entries: dict[int, list[tuple[int, str, float]]] = {index: [] for index in columns}
    has_zero = False
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise BadInput(
                f"line {line} has more cells than the header, as when a decimal comma is not quoted"
            )
        cells += [""] * (len(header) - len(cells))
        has_zero = has_zero or (clock is not None and bool(re.fullmatch("0[.,]?0*", cells[clock])))
        for index, own in entries.items() if cells != header else ():
            if cells[index].lower() not in _BLANK:
                time = str(len(own)) if clock is None else cells[clock]
                own.append((line, time, _number(cells[index], line, "rate")))
    series = {}
    for index, own in entries.items():
        pairs = list(zip(_steps([entry[:2] for entry in own]), [entry[2] for entry in own], strict=True))
        if found := dict(pairs):
            series[index] = header[index], found, any(found[time] != rate for time, rate in pairs)
    if not series:
        raise BadInput(f"its column {header[columns[0]][:80]!r} holds no rate")
    first, *others = series.values()
    if any(other[1] != first[1] for other in others):
        choices = summary.few((repr(name[:80]) for name, _, _ in series.values()), 12)
        raise BadInput(f"several columns could be the rate: {choices}. Choose one with --lr-column")
    return *first, has_zero
