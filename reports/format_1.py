"""Reads the findings of format 1, which kept each case only as a label. Nothing else parses such text."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .findings import OBJECT, Case, Finding, Gap, Question, Recording, Status
from .model import Results, Target

_PREFIXES = ("torch.optim", "tf.keras", "tf.compat.v1.train", "keras", "tf_keras", "optax")
_WORDS: dict[str, dict[str, Any]] = {
    "plain": {},
    "every-path": {},
    "wide": {},
    "defaults": {"defaults": True, "steps": 12},
    "long": {"steps": 2000},
    "rates": {"rates-only": True, "steps": 50},
    "own-schedule": {"own-schedule": True, "steps": 36},
    "varying-rate": {"varying-rate": True},
    "late": {"late": True},
    "extremes": {"extremes": True, "steps": 4},
    "no-gradient": {"no-gradient": "first"},
    "sparse": {"sparse": "rows"},
    "repeats": {"sparse": "repeats"},
    "many": {"tensors": "many", "steps": 2},
    "ranks": {"tensors": "ranks", "steps": 3},
    "large": {"tensors": "large"},
    "half": {"tensors": "large"},
    "one-step-in-128": {"stretched": 128},
}
"""The events that each word of a recording's label stood for. A later word overrides an earlier one."""


class OldFinding(Struct):
    """A finding of a results file."""

    target: str
    path: str
    dtype: str
    trait: str
    status: Status
    answer: str
    detail: str = ""
    gap: Gap | None = None
    rivals: dict[str, Gap] = {}
    about: list[str] = []
    scenario: str = ""
    environment: int = 0


class OldRow(Struct, array_like=True):
    """A finding of a baseline, which left out the usual status."""

    target: str
    path: str
    dtype: str
    trait: str
    answer: str
    status: Status | None = None

    def finding(self) -> OldFinding:
        usual: Status = "recorded" if self.trait.startswith(("recording:", "default:")) else "identified"
        return OldFinding(self.target, self.path, self.dtype, self.trait, self.status or usual, self.answer)


def migrate(results: Results, findings: Sequence[OldFinding]) -> None:
    """Gives `results` these findings in today's form, each recording with the case that it was made from."""
    decaying = {old.target for old in findings if old.trait == "default:weight_decay"}
    for name, target in results.targets.items():
        prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix + ".")), "")
        attribute = name.rpartition(":")[2] if ":" in name else ""
        results.targets[name] = replace(target, prefix="" if attribute else prefix, attribute=attribute)
    for old in findings:
        finding = _finding(old)
        if finding.kind == "recording":
            target = results.targets.get(old.target) or Target("", "")
            recording = results.recordings.get(finding.recording)
            finding = replace(finding, case=_case(finding, target, recording, old.target in decaying))
            if recording:
                holds = _holds(finding.case.events, target.kind, recording)
                results.recordings[finding.recording] = replace(recording, holds=holds)
        results.findings.append(finding)
    # A baseline replays its own cases, so no newer optconform makes a recording incomparable.
    results.revisions.pop("recording", None)


def _question(trait: str) -> Question:
    kind, _, label = trait.partition(":")
    return Question(kind, Case(label))


def _finding(old: OldFinding) -> Finding:
    kind, case = _question(old.trait)
    outcome: dict[str, Any] = {"answer": old.answer}
    if old.status in ("error", "unsupported"):
        outcome = {"failure": old.answer}
    elif old.status == "indistinguishable":
        outcome = {"candidates": tuple(old.answer.split(" | "))}
    elif old.status == "unknown":
        outcome = {}
    elif kind == "recording":
        outcome = {"recording": old.answer}
    return Finding(
        old.target,
        old.path,
        old.dtype,
        kind,
        old.status,
        case=case,
        detail=old.detail,
        gap=old.gap,
        rivals=old.rivals,
        about=[_question(trait) for trait in old.about],
        scenario=old.scenario,
        environment=old.environment,
        **outcome,
    )


def _case(finding: Finding, target: Target, recording: Recording | None, has_decay: bool) -> Case:
    """The label keeps its place as the name, so that waivers still match."""
    label, target_kind = finding.case.name, target.kind
    options, events = _read_label(label)
    events.setdefault("steps", 4 if "varying" in events else 6)
    if target_kind == "schedule":
        events["steps"] = 27
    if label.startswith("every-path"):
        events["steps"] = 12
    if finding.dtype != "float32":
        events["dtype"] = finding.dtype
    if target_kind == "recipe" and label == "long":
        events["own-schedule"] = True
    if target_kind == "recipe" and label == "rates,long":
        events["steps"] = 10_000
    # Two cases had this word. Only a weight decay told their labels apart, and otherwise the second won.
    if "no-gradient" in events and target_kind == "optimizer" and has_decay and "weight_decay" not in options:
        events["no-gradient"] = "sometimes"
    # The label did not say how long or wide a case was, but its numbers do.
    if recording and recording.stride == 1 and (target_kind == "optimizer" or label == "every-path"):
        steps = len(recording.values) // (4 * recording.columns + 4)
        is_options_alone = list(events) == ["steps"] and not label.startswith("every-path")
        if is_options_alone and (steps, recording.columns) == (4, 6):
            events["tensors"] = "matrix"
        events["steps"] = steps
    is_optax_recipe = target_kind == "recipe" and target.framework == "optax"
    if is_optax_recipe and not events.keys() & {"defaults", "rates-only"}:
        events["own-schedule"] = True  # format 1 could not set its learning rate
    return Case(label, options, events)


def _read_label(label: str) -> tuple[dict[str, Any], dict[str, Any]]:
    options: dict[str, Any] = {}
    events: dict[str, Any] = {}
    for item in label.split(","):
        name, equals, value = item.partition("=")
        prefix, dash, option = item.partition("-")
        if name in ("resume", "composed"):
            events[name] = value
        elif equals:
            options[name] = _value(value)
        elif item in _WORDS:
            events.update(_WORDS[item])
        elif dash and prefix in ("group", "varying"):
            events[prefix] = option
        else:
            options[item] = OBJECT
    return options, events


def _value(text: str) -> Any:
    try:
        value = ast.literal_eval(text.replace(" ", ","))
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | list) else text


def _holds(events: Mapping[str, Any], target_kind: str, recording: Recording) -> Any:
    if target_kind == "schedule" or "rates-only" in events:
        return "rates"
    if recording.stride > 1:
        return "updates"
    return "lanes" if events.get("tensors") in ("large", "many") else "parameters"
