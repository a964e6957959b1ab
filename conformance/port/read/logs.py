"""Reads each step's learning rate from a log of TensorBoard, W&B, Keras, Lightning or transformers."""

import csv
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from optconform.errors import BadInput
from optconform.reports import summary

from . import tables
from .curves import MOST_STEPS
from .tables import BadLog, Table

_STEP_NAMES = (r"(\w+/)?global[_ ]?steps?", r"(\w+/)?(steps?|iter(ation)?s?|batch(_idx)?)", "_step")
"""Best first: W&B's own `_step` counts calls to `log`, of which an update may make several."""
_EPOCH_NAMES = (r"(\w+/)?epochs?",)
_RATE = re.compile(r"(?<![a-z])(lr|learning[ _-]?rate)(?![a-z])")
_NOT_A_RATE = re.compile(r"(__min|__max|-momentum|-weight_decay)(/|$)")
_BLANK = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
"""Begins a row that a spreadsheet has added below the steps."""
_FLOAT32_DIGITS = 9
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’\s]\d{3})+")


@dataclass(frozen=True)
class Log:
    """The learning rate at those steps of the run that the log has."""

    name: str
    steps: np.ndarray
    rates: np.ndarray
    notes: list[str]
    """How it was read."""
    gap: str
    """Why it is incomplete; empty if it has every step."""


@dataclass(frozen=True, slots=True)
class _Entry:
    """The cells of one line that matter to one column of rates."""

    line: int
    epoch: str
    step: str
    rate: str


@dataclass(frozen=True)
class _Column:
    """One column's rate at each of the log's own times."""

    name: str
    rates: dict[int, float]
    by_epoch: bool
    notes: list[str]
    cut: bool
    """Whether its last line was left out, because the file seems to end inside it."""


def read(path: Path, steps: int | None, steps_per_epoch: int | None = None, column: str | None = None) -> Log:
    """The rates for a run of `steps`, or for as long as the log goes. Raises `BadInput` when in doubt."""
    try:
        table = tables.load(path, functools.partial(_header_score, column=column))
        entries, has_zero = _entries(table, column)
        found = _only([_column(name, own, table, steps_per_epoch) for name, own in entries.items()])
    except (BadLog, csv.Error) as error:
        raise BadInput(f"{path}: {error}.") from None
    if found.by_epoch and not steps_per_epoch:
        raise BadInput(f"{path} has a row for each epoch. Say how long one is with --steps-per-epoch.")
    notes = [f"The learning rate comes from the column “{found.name}” of {path.name}.", *found.notes]
    times = np.array(sorted(found.rates))
    rates = np.array([found.rates[time] for time in times.tolist()])

    if not has_zero and times[0] == 1 and times[-1] == len(times):
        times = times - 1
        notes.append("It counts from 1, so its first row is taken as the start.")
    length, names_epochs = steps_per_epoch or 1, _find(table.header, _EPOCH_NAMES) is not None
    has_row_an_epoch = steps and times[-1] + 1 == len(times) == math.ceil(steps / length) > 1
    starts_epochs = names_epochs and len(times) > 1 and (times == length * np.arange(len(times))).all()
    if length > 1 and (found.by_epoch or has_row_an_epoch or starts_epochs):
        notes.append(f"It has a row an epoch, and each rate is taken to hold for {length:,} steps.")
        epochs = times if found.by_epoch or has_row_an_epoch else times // length
        steps = steps or _own_length(path, (int(epochs[-1]) + 1) * length)
        kept = epochs < math.ceil(steps / length)
        times = (epochs[kept, None] * length + np.arange(length)).ravel()
        rates = np.repeat(rates[kept], length)
    steps = steps or _own_length(path, int(times[-1]) + 1)
    times, rates = times[times < steps], rates[times < steps]
    if not rates.any():
        raise BadInput(f"{path} has no rate above 0 within the first {summary.count(steps, 'step')}.")
    return Log(path.name, times, rates, notes, _gap(path, times, steps, found.cut))


def _own_length(path: Path, steps: int) -> int:
    if steps > MOST_STEPS:
        raise BadInput(f"{path} runs to step {steps:,}, over the limit of {MOST_STEPS:,}. Give --steps.")
    return steps


def _gap(path: Path, times: np.ndarray, steps: int, cut: bool) -> str:
    if len(times) == steps:
        return ""
    share = f"{len(times):,} of {steps:,} steps"
    if times[-1] + 1 != len(times):
        return f"{path.name} is thinned, so it is incomplete: it has {share}. The rates between are a guess."
    gap = f"{path.name} is incomplete: it ends after {share}. Its last rate is held."
    if cut:
        gap += " Its last line seems cut short, and was left out. If it is whole, end it with a line break."
    return gap


def _find(header: Sequence[str], patterns: Sequence[str]) -> int | None:
    """The first column that is named as the earliest possible pattern says."""
    for pattern in patterns:
        for index, name in enumerate(header):
            if re.fullmatch(pattern, name.lower()):
                return index
    return None


def _header_score(cells: list[str], column: str | None) -> int:
    if _find(cells, (*_STEP_NAMES, *_EPOCH_NAMES)) is not None:
        return 2
    return int(len(cells) == 1 and (cells[0] == column or bool(_RATE.fullmatch(cells[0].lower()))))


def _rate_columns(header: Sequence[str], column: str | None) -> list[int]:
    names = [name.lower() for name in header]
    if column:
        exact = [index for index, name in enumerate(header) if name == column.strip()]
        return exact or [index for index, name in enumerate(names) if name == column.strip().lower()]
    if "value" in names and any(re.fullmatch("wall.?time", name) for name in names):
        return [names.index("value")]
    keys = [name.rpartition(" - ")[2] for name in names]  # what comes before is the name of a run
    return [index for index, key in enumerate(keys) if _RATE.search(key) and not _NOT_A_RATE.search(key)]


def _entries(table: Table, column: str | None) -> tuple[dict[str, list[_Entry]], bool]:
    """The entries of each column that may be the rate, and whether any line of the log is at time 0."""
    header = table.header
    columns, names = _rate_columns(header, column), summary.few(filter(None, header), 12)[:600]
    if not columns and column:
        raise BadLog(f"it has no column {column!r}. Its columns are: {names}")
    if not columns:
        raise BadLog(f"it has no learning-rate column. If one of these is, give --lr-column: {names}")
    step_at, epoch_at = _find(header, _STEP_NAMES), _find(header, _EPOCH_NAMES)
    entries: dict[str, list[_Entry]] = {}
    has_zero = False
    for line in table.lines:
        if any(line.cells[len(header) :]):
            raise BadLog(
                f"line {line.number} has more cells than the header, as when a decimal comma is not quoted"
            )
        cells = line.cells + [""] * (len(header) - len(line.cells))
        is_partial = line.number == table.unterminated and len(line.cells) < len(header)
        if cells == header or is_partial or _SUMMARY.fullmatch(cells[0]):
            continue
        step, epoch = ("" if index is None else cells[index] for index in (step_at, epoch_at))
        has_zero = has_zero or bool(re.fullmatch("0[.,]?0*", epoch if step_at is None else step))
        for index in columns:
            if cells[index].lower() not in _BLANK:
                entries.setdefault(header[index], []).append(_Entry(line.number, epoch, step, cells[index]))
    if not entries:
        raise BadLog(f"its column {header[columns[0]][:80]!r} holds no rate")
    return entries, has_zero


def _only(columns: list[_Column]) -> _Column:
    first, *others = columns
    if any(other.rates != first.rates for other in others):
        choices = summary.few((repr(each.name[:80]) for each in columns), 12)
        raise BadLog(f"several columns could be the rate: {choices}. Choose one with --lr-column")
    return first


def _column(name: str, entries: list[_Entry], table: Table, steps_per_epoch: int | None) -> _Column:
    cut = entries[-1].line == table.unterminated and _is_cut(entries, name, table.header)
    if cut:
        entries = entries[:-1]
    notes, by_epoch = [], False
    if any(entry.step for entry in entries):
        times = _whole_numbers([(entry.line, entry.step) for entry in entries])
        if overall := _across_epochs(times, entries, steps_per_epoch):
            times = overall
            notes.append("Its counter starts again in each epoch, so the epochs are joined end to end.")
    elif any(entry.epoch for entry in entries):
        times, by_epoch = _whole_numbers([(entry.line, entry.epoch) for entry in entries]), True
    else:
        times = list(range(len(entries)))
        notes.append("It has no column of steps, so each row is taken as one step.")
    pairs = [(time, _number(e.rate, e.line, "rate")) for time, e in zip(times, entries, strict=True)]
    rates = dict(pairs)
    if any(rates[time] != rate for time, rate in pairs):
        if by_epoch and len(pairs) >= 2 * len(rates):
            raise BadLog("its rate changes within an epoch, but it has no column called step")
        notes.append("Where it gives a step several rates, as after a restart, the last one counts.")
    return _Column(name, rates, by_epoch, notes, cut)


def _is_cut(entries: list[_Entry], name: str, header: list[str]) -> bool:
    """Whether a last line with no line break ends inside its rate or its step, to judge by the one before."""
    if len(entries) < 2:
        return False
    before, last = entries[-2:]
    if _find(header, _STEP_NAMES) == len(header) - 1:
        return any(each.step == last.step and each.rate != last.rate for each in entries)
    if header[-1] != name or last.rate == before.rate:
        return False
    exponent_before, exponent = (entry.rate.lower().partition("e")[2] for entry in (before, last))
    if exponent or exponent_before or last.rate.lower().endswith("e"):
        return len(exponent) < max(len(exponent_before), 2) or exponent.endswith(("-", "-0"))
    if len(last.rate.lstrip("0.,")) >= _FLOAT32_DIGITS and last.rate.startswith("0"):
        return False  # any digits that are missing do not matter
    return len(last.rate) < len(before.rate) or not last.rate.strip("0.,")


def _across_epochs(times: list[int], entries: list[_Entry], steps_per_epoch: int | None) -> list[int]:
    """The steps from the start of the run, if the counter starts again in each epoch; otherwise none."""
    if not all(re.fullmatch(r"\d{1,9}([.,]0*(E\+00)?)?", entry.epoch) for entry in entries):
        return []
    epochs = [int(re.split("[.,]", entry.epoch)[0]) for entry in entries]
    if len(set(zip(epochs, times, strict=True))) < 1.5 * len(set(times)):
        return []  # a counter that runs on has a value in two epochs only where they meet
    is_complete = min(times) <= 1 and len(set(times)) == max(times) - min(times) + 1
    first = min(times) if is_complete else 0
    if not is_complete and not steps_per_epoch:
        raise BadLog("its counter starts again in each epoch. Say how long one is with --steps-per-epoch")
    length = steps_per_epoch or len(set(times))
    if max(times) - first >= length + (0 if is_complete else 1):
        raise BadLog(f"its counter reaches {max(times):,} in an epoch, which --steps-per-epoch rules out")
    first_epoch = min(*epochs, 1)
    return [(epoch - first_epoch) * length + time - first for epoch, time in zip(epochs, times, strict=True)]


def _number(cell: str, line: int, what: str) -> float:
    try:
        value = float(cell.lstrip("'").replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < 2**53 or "_" in cell or (what == "step" and value % 1):
        raise BadLog(f"line {line} has {cell[:40]!r} where a {what} should be")
    return value


def _whole_numbers(cells: Sequence[tuple[int, str]]) -> list[int]:
    """The step in each (line, cell)."""
    # 1.000 is one where every step is written with three decimals, and a thousand where some have none.
    has_thousands = any(cell.isdigit() or len(re.findall(r"\D", cell)) > 1 for _, cell in cells)
    numbers = []
    for line, cell in cells:
        if has_thousands and _GROUPED.fullmatch(cell):
            cell = re.sub(r"\D", "", cell)
        numbers.append(int(_number(cell, line, "step")))
    return numbers
