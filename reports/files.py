"""Reads and writes results and baselines."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from . import BadInput, baseline, format_1
from .findings import Case, Finding, Recording
from .model import FORMAT, Results

LARGEST = 256 * 2**20
"""The size in bytes past which a file is refused."""


class _Head(msgspec.Struct):
    format: int
    kind: str = "results"


class _Mapping(msgspec.Struct, forbid_unknown_fields=True):
    items: list[tuple[int | float | str, int | float | str | None]]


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
        results = _decode(text, head)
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


def _decode(text: str, head: _Head) -> Results:
    fields = msgspec.json.decode(text)
    findings = fields.get("findings")
    fields |= {"findings": [], "concerns": [], "upgrades": []}
    packed = fields.pop("recordings", None) if head.kind == "baseline" else None
    results = msgspec.convert(fields, Results)
    if head.kind == "baseline" and head.format == 1:
        numbers = baseline.unpack(msgspec.convert(packed, dict[str, bytes]), list[Recording], LARGEST)
        results.recordings = {recording.key: recording for own in numbers.values() for recording in own}
        format_1.migrate(results, [row.finding() for row in msgspec.convert(findings, list[format_1.OldRow])])
    elif head.kind == "baseline":
        baseline.read_findings(results, text, LARGEST)
    elif head.format == 1:
        format_1.migrate(results, msgspec.convert(findings, list[format_1.OldFinding]))
    else:
        results.findings = [_with_own_answer(finding) for finding in msgspec.convert(findings, list[Finding])]
    if head.format == 1:
        results.format = FORMAT
    return results


def results_bytes(results: Results) -> bytes:
    """The bytes of `results.json`. Each finding also has its `trait` and `answer` as text."""
    findings = [
        {**msgspec.to_builtins(finding), "trait": finding.trait, "answer": finding.outcome}
        for finding in results.findings
    ]
    fields = msgspec.structs.asdict(results) | {"findings": findings}
    del fields["concerns"], fields["upgrades"]
    return msgspec.json.encode(fields)


def _with_own_answer(finding: Finding) -> Finding:
    """Clears an `answer` that `results_bytes` filled in from another field."""
    if finding.status == "identified":  # a law that is broken by raising has a failure and an answer
        return finding
    if finding.candidates or finding.recording or finding.failure or finding.status == "unknown":
        return replace(finding, answer="")
    return finding


def _is_plain(case: Case) -> bool:
    """Whether each mapping among its options is a list of pairs. Any other could be taken for code."""
    try:
        mappings = [value for value in case.options.values() if isinstance(value, dict)]
        msgspec.convert(mappings, list[_Mapping])
    except msgspec.ValidationError:
        return False
    return True


def _flaws(results: Results) -> Iterable[str]:
    """What the types alone do not rule out."""
    seen, places = set(), range(len(results.environments))
    if results.format < 1 or not places:
        yield "it has no format or no environment"
    for key, recording in results.recordings.items():
        if not recording.values or len(recording.values) % (4 * recording.columns + 4):
            yield f"the numbers of recording {key} are cut short"
    for finding in results.findings:
        if finding.case.options and not _is_plain(finding.case):
            yield f"a case of {finding.target} has an option that is not plain data"
        if finding.environment not in places:
            yield f"{finding.label} names an environment that is not there"
        is_recorded = finding.recording or (finding.kind, finding.status) == ("recording", "recorded")
        if is_recorded and finding.recording not in results.recordings:
            yield f"the numbers of {finding.label} are missing"
        if (finding.environment, finding.key) in seen:
            yield f"{finding.label} is there twice, as after a merge that kept both sides"
        seen.add((finding.environment, finding.key))
    if any(exhibit.environment not in places for exhibit in results.exhibits):
        yield "a figure names an environment that is not there"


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
        merged.roles |= run.roles
        for name in ("targets", "traits", "revisions", "recordings", "scenarios", "outlines", "seconds"):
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
