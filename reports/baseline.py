"""The text of a baseline: sorted, a finding a line, with each target's recordings packed at the end."""

import lzma
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from .findings import NO_HARDWARE, Case, Finding, Recording, Status
from .model import FORMAT, Results, Target

_HEAD = ("selection", "folder", "requested_paths", "environments", "revisions")
"""The fields of `Results` that stand on a line each."""
_WIDTH = 110
_FILTERS = [{"id": lzma.FILTER_LZMA2, "dict_size": 2**20, "lc": 1, "pb": 0}]
"""What suits a few hundred kilobytes of floats that lie at any offset."""
_XZ = b"\xfd7zXZ"


class _Line(Struct, array_like=True):
    target: str
    path: str
    dtype: str
    kind: str
    case: str | Case
    """Its name, if it has nothing else."""
    outcome: str | tuple[str, ...]
    status: Status | None = None
    """Left out where it is `identified`, and for a default."""


class _RecordedCase(Struct, array_like=True):
    path: str
    dtype: str
    case: int
    """An index of `_Packed.cases`."""
    recording: str
    failure: str


class _Packed(Struct, array_like=True):
    """One target's recordings. They are alike, so they compress well together."""

    cases: list[Case]
    recorded: list[_RecordedCase]
    numbers: list[Recording]
    """Those that no earlier target has."""


class _Body(Struct):
    findings: list[_Line]
    recordings: dict[str, bytes]


def encode(results: Results) -> bytes:
    """The bytes of the baseline that holds `results`. What a target merely refused is left out."""
    kept = [f for f in results.findings if f.status != "unsupported" or f.failure == NO_HARDWARE]
    kept.sort(key=lambda finding: finding.key)
    lines = [_json(_line(finding)) for finding in kept if finding.kind != "recording"]
    packed = _pack([finding for finding in kept if finding.kind == "recording"], results.recordings)
    parts = [
        '"kind": "baseline"',
        f'"format": {FORMAT}',
        *(f'"{name}": {_json(getattr(results, name))}' for name in _HEAD),
        _block("targets", (_target(name, results.targets[name]) for name in sorted(results.targets)), "{}"),
        _block("findings", lines, "[]"),
        _block("recordings", _entries(packed), "{}"),
    ]
    return ("{\n" + ",\n".join(parts) + "\n}\n").encode()


def _json(value: Any) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def _entries(mapping: Mapping[str, Any]) -> Iterable[str]:
    return (f"{_json(name)}: {_json(mapping[name])}" for name in sorted(mapping))


def _target(name: str, target: Target) -> str:
    """A recipe is spread over lines, so that a pull request shows which part of it changed."""
    return f"{_json(name)}: {_spread(msgspec.to_builtins(target)) if target.recipe else _json(target)}"


def _fits_one_line(value: Any, indent: str) -> bool:
    if not isinstance(value, dict | list | tuple):
        return True
    items = list(value.values()) if isinstance(value, dict) else value
    if not any(isinstance(item, dict | list | tuple) for item in items):
        return True
    is_named_row = not isinstance(value, dict) and isinstance(items[0], str)  # as `StoredTensors` is
    is_curve = all(isinstance(point, list | tuple) and point and type(point[0]) is int for point in items)
    return is_named_row or is_curve or len(indent + msgspec.json.encode(value).decode()) <= _WIDTH


def _spread(value: Any, indent: str = "") -> str:
    """JSON with a line for each item of what is long and nested."""
    if _fits_one_line(value, indent):
        return msgspec.json.encode(value).decode()
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{_json(key)}: {_spread(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + _spread(item, inner) for item in value) + f"\n{indent}]"


def _block(name: str, lines: Iterable[str], brackets: str) -> str:
    return f'"{name}": {brackets[0]}\n' + ",\n".join(lines) + f"\n{brackets[1]}"


def _line(finding: Finding) -> list[Any]:
    case = finding.case if finding.case.options or finding.case.events else finding.case.name
    outcome = finding.candidates or finding.answer or finding.failure
    line = [finding.target, finding.path, finding.dtype, finding.kind, case, outcome]
    return line if finding.status == _usual_status(finding.kind) else [*line, finding.status]


def _usual_status(kind: str) -> Status:
    return "recorded" if kind == "default" else "identified"


def _pack(findings: list[Finding], recordings: Mapping[str, Recording]) -> dict[str, bytes]:
    by_target = defaultdict(list)
    for finding in findings:
        by_target[finding.target].append(finding)
    packed, stored = {}, set()
    for target, own in by_target.items():
        places = {case: index for index, case in enumerate(dict.fromkeys(f.case for f in own))}
        recorded = [_RecordedCase(f.path, f.dtype, places[f.case], f.recording, f.failure) for f in own]
        keys = [key for key in dict.fromkeys(f.recording for f in own) if key and key not in stored]
        stored.update(keys)
        content = _Packed(list(places), recorded, [recordings[key] for key in keys])
        packed[target] = lzma.compress(
            msgspec.msgpack.encode(content, order="deterministic"), filters=_FILTERS
        )
    return packed


def read_findings(results: Results, text: str, largest: int) -> None:
    """Adds the findings and recordings of a baseline to `results`, which holds its other fields."""
    body = msgspec.json.decode(text, type=_Body)
    results.findings = [_finding(line) for line in body.findings]
    for target, content in unpack(body.recordings, _Packed, largest).items():
        results.recordings |= {recording.key: recording for recording in content.numbers}
        for recorded in content.recorded:
            if not 0 <= recorded.case < len(content.cases):
                raise msgspec.ValidationError(f"a case of {target} is missing")
            results.findings.append(
                Finding(
                    target,
                    recorded.path,
                    recorded.dtype,
                    "recording",
                    "error" if recorded.failure else "recorded",
                    case=content.cases[recorded.case],
                    recording=recorded.recording,
                    failure=recorded.failure,
                )
            )
    results.findings.sort(key=lambda finding: finding.key)


def unpack(packed: Mapping[str, bytes], kind: Any, largest: int) -> dict[str, Any]:
    """Each target's packed entry, as a `kind`. Together they may unpack to at most `largest` bytes."""
    unpacked, room = {}, largest
    for target, compressed in packed.items():
        try:
            # Format 1 has zlib's streams.
            stream = (
                lzma.LZMADecompressor(memlimit=largest)
                if compressed.startswith(_XZ)
                else zlib.decompressobj()
            )
            data = stream.decompress(compressed, max(room, 1))
            unpacked[target] = msgspec.msgpack.decode(data, type=kind)
        except (lzma.LZMAError, zlib.error, ValueError, msgspec.DecodeError):
            raise msgspec.ValidationError(f"the recorded numbers of {target} are damaged") from None
        room -= len(data)
    return unpacked


def _finding(line: _Line) -> Finding:
    status = line.status or _usual_status(line.kind)
    case = Case(line.case) if isinstance(line.case, str) else line.case
    outcome: dict[str, Any] = {"answer": line.outcome}
    if isinstance(line.outcome, tuple):
        outcome = {"candidates": line.outcome}
    elif status in ("error", "unsupported"):
        outcome = {"failure": line.outcome}
    return Finding(line.target, line.path, line.dtype, line.kind, status, case=case, **outcome)
