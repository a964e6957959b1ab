"""Reads and writes results and baselines."""

import os
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from . import BadInput
from .model import FORMAT, NO_HARDWARE, Finding, Recording, Results, Status

LARGEST = 256 * 2**20
"""The size in bytes past which a file is refused."""


class _Head(msgspec.Struct):
    format: int
    kind: str = "results"


def read_text(path: Path, largest: int = LARGEST) -> str:
    """The text of a file that a user named."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            if path.stat().st_size > largest or len(text := file.read(largest + 1)) > largest:
                raise BadInput(f"{path} is larger than the limit of {largest // 2**20} MiB.")
            return text
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def load(path: Path) -> Results:
    """The results in a results file or a baseline."""
    text = read_text(path)
    if not text.strip():
        raise BadInput(f"{path} is empty.")
    try:
        head = msgspec.json.decode(text, type=_Head)
        if head.format > FORMAT:
            raise BadInput(
                f"{path} has format {head.format}, newer than the {FORMAT} that this optconform reads. "
                "Upgrade optconform."
            )
        results = _baseline(text) if head.kind == "baseline" else msgspec.json.decode(text, type=Results)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is not a results file or baseline of optconform: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        if marker := re.search(r"^(<{7}|={7}|>{7})", text, re.M):
            line = text.count("\n", 0, marker.start()) + 1
            raise BadInput(f"{path} has a merge conflict at line {line}. Take one side whole.") from None
        raise BadInput(f"{path} is truncated or is not JSON: {error}.") from None
    if flaw := next(iter(_flaws(results)), None):
        raise BadInput(f"{path} is damaged: {flaw}.")
    return results


class _Row(msgspec.Struct, array_like=True):
    target: str
    path: str
    dtype: str
    trait: str
    answer: str
    status: Status | None = None


def _usual(trait: str) -> Status:
    """The status that a baseline leaves out."""
    return "recorded" if trait.startswith(("recording:", "default:")) else "identified"


class _Rows(msgspec.Struct):
    findings: list[_Row]
    recordings: dict[str, bytes]


def _baseline(text: str) -> Results:
    results = msgspec.convert({**msgspec.json.decode(text), "findings": [], "recordings": {}}, Results)
    rows, room = msgspec.json.decode(text, type=_Rows), LARGEST
    results.findings = [
        Finding(r.target, r.path, r.dtype, r.trait, r.status or _usual(r.trait), r.answer)
        for r in rows.findings
    ]
    for target, packed in rows.recordings.items():
        try:
            room -= len(data := zlib.decompressobj().decompress(packed, max(room, 1)))
            results.recordings |= {r.key: r for r in msgspec.msgpack.decode(data, type=list[Recording])}
        except (zlib.error, ValueError, msgspec.DecodeError):
            raise msgspec.ValidationError(f"the recorded numbers of {target} are damaged") from None
    return results


def _flaws(results: Results) -> Iterable[str]:
    """What the types alone do not rule out."""
    seen, places = set(), range(len(results.environments))
    if results.format < 1 or not places:
        yield "it has no format or no environment"
    for key, recording in results.recordings.items():
        if not recording.values or len(recording.values) % (4 * recording.columns + 4):
            yield f"the numbers of recording {key} are cut short"
    for finding in results.findings:
        if finding.environment not in places:
            yield f"{finding.label} names an environment that is not there"
        if finding.is_recording and finding.answer not in results.recordings:
            yield f"the numbers of {finding.label} are missing"
        if (finding.environment, finding.key) in seen:
            yield f"{finding.label} is there twice, as after a merge that kept both sides"
        seen.add((finding.environment, finding.key))
    if any(exhibit.environment not in places for exhibit in results.exhibits):
        yield "a figure names an environment that is not there"


def baseline_bytes(results: Results) -> bytes:
    """A baseline: sorted, a finding a line, with the recordings' numbers apart."""

    def line(value: Any) -> str:
        return msgspec.json.encode(value, order="deterministic").decode()

    def entries(mapping: Mapping[str, Any]) -> Iterable[str]:
        return (f"{line(name)}: {line(mapping[name])}" for name in sorted(mapping))

    def block(name: str, lines: Iterable[str], brackets: str = "{}") -> str:
        return f'"{name}": {brackets[0]}\n' + ",\n".join(lines) + f"\n{brackets[1]}"

    findings = [f for f in results.findings if f.status != "unsupported" or f.answer == NO_HARDWARE]
    findings.sort(key=lambda finding: finding.key)
    # Recordings of one target are alike, so they pack well together. One that several share stands once.
    numbers: dict[str, list[Recording]] = {}
    for key, target in {f.answer: f.target for f in reversed(findings) if f.is_recording}.items():
        numbers.setdefault(target, []).append(results.recordings[key])
    packed = {k: zlib.compress(msgspec.msgpack.encode(v), 9) for k, v in numbers.items()}
    rows = ([*f.key, f.answer] + [f.status] * (f.status != _usual(f.trait)) for f in findings)
    head = ("format", "selection", "requested_paths", "environments", "revisions")
    parts = [
        '"kind": "baseline"',
        *(f'"{name}": {line(getattr(results, name))}' for name in head),
        block("targets", entries(results.targets)),
        block("findings", map(line, rows), "[]"),
        block("recordings", entries(packed)),
    ]
    return ("{\n" + ",\n".join(parts) + "\n}\n").encode()


def merge(runs: Sequence[Results]) -> Results:
    """Several runs as one. Runs of the same releases share an environment, where the later one wins."""
    if len(runs) == 1:
        return runs[0]
    merged = Results(environments=[], findings=[])
    findings, exhibits = {}, {}
    for run in runs:
        merged.environments += [new for new in run.environments if new not in merged.environments]
        place = [merged.environments.index(environment) for environment in run.environments]
        for finding in run.findings:
            at = place[finding.environment]
            findings[at, finding.key] = replace(finding, environment=at)
        for exhibit in run.exhibits:
            at = place[exhibit.environment]
            exhibits[at, exhibit.target, exhibit.kind, exhibit.name] = replace(exhibit, environment=at)
        for name in ("selection", "requested_paths", "problems", "skipped"):
            setattr(merged, name, list(dict.fromkeys(getattr(merged, name) + getattr(run, name))))
        for name in ("targets", "traits", "revisions", "recordings", "scenarios"):
            getattr(merged, name).update(getattr(run, name))
    merged.findings, merged.exhibits = list(findings.values()), list(exhibits.values())
    return merged


def write(contents: Mapping[Path, bytes]) -> None:
    """Writes each file whole, and replaces none until all are on the disk."""
    staged = {}
    try:
        for path, content in contents.items():
            final = path.resolve()
            staged[final] = final.with_name(f".{final.name}.{os.urandom(4).hex()}")
            with open(staged[final], "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for final, temporary in staged.items():
            temporary.replace(final)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
