"""Turns a log into named columns of text, whether it is CSV, JSON or TensorBoard's event files."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optconform.errors import BadInput
from optconform.reports.files import read_text

LARGEST = 128 * 2**20
_HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"


class BadLog(Exception):
    """What is wrong with a log, in words that can follow its name."""


@dataclass(frozen=True, slots=True)
class LogLine:
    """One row of a log."""

    number: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A log's header, and its rows, which can be read once."""

    header: list[str]
    lines: Iterator[LogLine]
    unterminated: int | None = None
    """The number of the last line, if no line break ends it."""


def load(path: Path, header_score: Callable[[list[str]], int]) -> Table:
    """The table in a file, or in a folder of event files. `header_score` is 0 for a row that is no header."""
    if path.is_dir() or "tfevents" in path.name:
        return _from_records(_events(path))
    text = read_text(path, LARGEST)
    if not text or text.isspace():
        raise BadLog("it is empty")
    if re.match(r"\s*(\[\s*)?\{", text):
        return _from_records(_json_records(text))
    return _from_csv(text, header_score)


def _csv_lines(text: str, delimiter: str) -> Iterator[LogLine]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if any(cells) and not re.match(r"#(?!N/A)", cells[0]):
            yield LogLine(reader.line_num, cells)


def _from_csv(text: str, header_score: Callable[[list[str]], int]) -> Table:
    """The header may have a title above it. The delimiter is the one that splits it into most cells."""
    candidates = [
        (delimiter, line)
        for delimiter in _DELIMITERS
        for line in itertools.islice(_csv_lines(text[: 2**16], delimiter), _HEADER_WITHIN)
        if header_score(line.cells)
    ]
    if not candidates:
        raise BadLog("it has no header with a column called step or epoch. Export the log as CSV")
    delimiter, header = max(candidates, key=lambda pair: (header_score(pair[1].cells), len(pair[1].cells)))
    if len(header.cells) == 1:
        delimiter = ";"  # in a single column, a comma can only be a decimal one
    lines = (line for line in _csv_lines(text, delimiter) if line.number > header.number)
    return Table(header.cells, lines, None if text.endswith("\n") else text.count("\n") + 1)


def _json_records(text: str) -> list[Any]:
    """The entries of transformers' `trainer_state.json`, of a list, or of a file with an object a line."""
    decoder, values, position = json.JSONDecoder(), [], 0
    visible = re.compile(r"\S")
    try:
        while start := visible.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise BadLog(f"it is not valid JSON: {error}") from None
    records = values
    if len(values) == 1:
        records = values[0] if isinstance(values[0], list) else values[0].get("log_history", values)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise BadLog("its entries are not all JSON objects")
    return records


def _events(path: Path) -> Iterator[dict[str, Any]]:
    """Each scalar of an event file, or of those in a folder, with its step."""
    files = sorted(path.rglob("*tfevents*")) if path.is_dir() else [path]
    if not files:
        raise BadLog("it is a folder with no TensorBoard event file in it")
    if not path.exists():
        raise BadLog("there is no such file")
    if sum(file.stat().st_size for file in files) > 16 * LARGEST:
        raise BadLog(f"it is larger than the limit of {16 * LARGEST // 2**30} GiB")
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise BadInput(f"Reading {path} needs TensorBoard. Run `pip install tensorboard`.") from None
    for file in filter(Path.is_file, files):
        # As in TensorBoard, each folder is a run of its own.
        run = "" if file.parent == files[0].parent == files[-1].parent else f"{file.parent.name} - "
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                array = make_ndarray(value.tensor) if value.HasField("tensor") else np.empty(0)
                if array.size == 1 and array.dtype.kind == "f":
                    # Keras writes `epoch_learning_rate` once an epoch, and its "step" is then the epoch.
                    clock = "epoch" if value.tag.startswith("epoch_") else "step"
                    yield {clock: event.step, run + value.tag: array.flat[0]}


def _from_records(records: Iterable[Mapping[str, Any]]) -> Table:
    records = list(records)
    header = list(dict.fromkeys(name for record in records for name in record))
    if not header:
        raise BadLog("it holds no numbers")
    lines = (
        LogLine(number, [str(record.get(name, "")) for name in header])
        for number, record in enumerate(records, 1)
    )
    return Table(header, lines)
