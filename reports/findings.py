"""A finding: the answer of one target to one question, with its evidence."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

Status = Literal["identified", "indistinguishable", "unknown", "recorded", "unsupported", "error"]
MEASURED = ("identified", "indistinguishable", "unknown", "recorded")
Index = Annotated[int, Meta(ge=0, le=2**53)]
Number = float | None
"""None stands for NaN and the infinities, which JSON lacks."""

AGREEMENT = "path-agreement"
"""The kind of finding that compares a path with the target's first: `agrees` or `disagrees`."""
LAW = "law"
"""The kind of finding that says whether the law that its case names `holds` or is `broken`."""
RECIPE = "recipe"
"""The kind of finding that a recipe's changes and mistakes are about. Its case names the part."""
NO_HARDWARE = "no-hardware"
"""The failure of an `unsupported` path that this machine cannot run."""
OBJECT = "<object>"
"""The value of an option that takes an object, such as an inner optimizer. The adapter supplies it."""


def key_of(content: bytes) -> str:
    """A short name for some content."""
    return hashlib.sha256(content).hexdigest()[:10]


class Case(Struct, frozen=True, omit_defaults=True, dict=True, eq=False):
    """The circumstances in which a question is asked."""

    name: str = ""
    """What a probe, a law or a default is called. A case with events is known by its data instead."""
    options: dict[str, Any] = {}
    """Constructor arguments, as plain data. A mapping is `{"items": [[key, value], …]}`."""
    events: dict[str, Any] = {}
    """What else happens in the run. `conformance/recording/events.py` lists the events."""

    @cached_property
    def data_text(self) -> str:
        """Its events and options, as text."""
        events = [name if value is True else f"{name}={value}" for name, value in sorted(self.events.items())]
        options = [option_text(name, value) for name, value in sorted(self.options.items())]
        return ",".join(events + options).replace(", ", " ")

    @property
    def label(self) -> str:
        return self.name or self.data_text

    @cached_property
    def identity(self) -> tuple[str, str]:
        """What two cases must share to be equal."""
        name = "" if self.events else self.name
        return name, self.data_text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.identity == other.identity

    def __lt__(self, other: "Case") -> bool:
        return self.identity < other.identity

    def __hash__(self) -> int:
        return hash(self.identity)


NO_CASE = Case()


def option_text(name: str, value: Any) -> str:
    """An option of a case, as one would type it."""
    if value == OBJECT:
        return name
    if isinstance(value, dict):
        pairs = (": ".join(map(repr, pair)) for pair in value["items"])
        return f"{name}={{{', '.join(pairs)}}}"
    return f"{name}={value}"


class Question(NamedTuple):
    """What is asked of a target."""

    kind: str
    """A trait such as `momentum-rule`, or `recording`, `default`, `law` …"""
    case: Case = NO_CASE

    @property
    def text(self) -> str:
        return f"{self.kind}:{self.case.label}" if self.case.label else self.kind


class Key(NamedTuple):
    """What identifies a finding within one environment."""

    target: str
    path: str
    dtype: str
    question: Question


class TargetId(NamedTuple):
    """A target in one environment. Merged results may have it in several."""

    target: str
    environment: int


class Gap(Struct, frozen=True, omit_defaults=True):
    """Where a measured trajectory first leaves an expected one or, if it never does, comes nearest to it."""

    step: Index
    """From 1: the values are θ after this many steps, or the learning rate of this step."""
    coordinate: Index
    observed: Number
    expected: Number
    bound: Number
    """What rounding can explain there."""
    error: Number
    """The largest difference over the whole run."""
    margin: Number
    """The largest difference in units of its bound. At most 1 is a fit."""
    share: Number = None
    """The largest difference in one step, as a share of that step's update. None where it is not known."""
    start: Index = 1
    """The step at which the two curves begin."""
    observed_curve: list[Number] = []
    expected_curve: list[Number] = []


class Finding(Struct, frozen=True, omit_defaults=True):
    """The answer of one target, on one path and dtype, to one question.

    The status says which of `answer`, `candidates`, `recording` and `failure` is filled in.
    """

    target: str
    path: str
    dtype: str
    kind: str
    status: Status
    answer: str = ""
    """If `identified`, the answer's name. For a default, its value."""
    detail: str = ""
    """A sentence for people, or the message of what was raised. The gate ignores it."""
    case: Case = NO_CASE
    candidates: tuple[str, ...] = ()
    """If `indistinguishable`, the answers that fit."""
    recording: str = ""
    """A key of `Results.recordings`."""
    failure: str = ""
    """If `unsupported` or `error`: `inexpressible`, `rejected` when built, `raises` in a step, `crashed`,
    `hung`, `stopped` from outside, or `no-hardware`."""
    gap: Gap | None = None
    """Against the answer; if `unknown`, against the answer that held out longest; for a path that
    disagrees, against the first path."""
    rivals: dict[str, Gap] = {}
    """Against each answer that does not fit."""
    about: list[Question] = []
    """For a path that disagrees: the questions on which it does, the plainest first."""
    scenario: str = ""
    """A key of `Results.scenarios`."""
    environment: int = 0
    """An index of `Results.environments`."""

    @property
    def question(self) -> Question:
        return Question(self.kind, self.case)

    @property
    def key(self) -> Key:
        # A broken law's case also says what it takes to break it, which is a part of the answer.
        question = Question(LAW, Case(self.case.name)) if self.kind == LAW else self.question
        return Key(self.target, self.path, self.dtype, question)

    @property
    def target_id(self) -> TargetId:
        return TargetId(self.target, self.environment)

    @property
    def possible_answers(self) -> tuple[str, ...]:
        """The answers that the measurement leaves open."""
        return (self.answer,) if self.answer else self.candidates

    @property
    def trait(self) -> str:
        """The question as text, as in `momentum-rule:cosine`."""
        return self.question.text

    @property
    def outcome(self) -> str:
        """Whichever field holds the result, as text. Files call this `answer`."""
        return " | ".join(self.possible_answers) or self.recording or self.failure or "none"

    @property
    def label(self) -> str:
        return f"{self.target} [{', '.join(filter(None, [self.path, self.dtype]))}] {self.trait}"


class Recording(Struct, frozen=True, array_like=True):
    """A stored trajectory, for behaviour that no trait names."""

    columns: Annotated[int, Meta(ge=1)]
    stride: Annotated[int, Meta(ge=1)]
    """The steps in a row. Where there are several, the row is their mean."""
    altered: bool
    """Whether a step wrote into its gradient."""
    values: bytes
    """Rows of little-endian float32: what `holds` says, then the row's tolerance. That is infinite where
    rounding alone decides the step."""
    holds: Literal["parameters", "lanes", "updates", "rates"] = "parameters"
    """The parameters after the step; for a large tensor, the least and greatest of each set of elements with
    the same inputs (a lane); the step's update; or a schedule's learning rates."""

    @property
    def key(self) -> str:
        return key_of(self.values + bytes([self.altered]))

    def table(self) -> np.ndarray:
        """`values`, with the tolerance as the last column."""
        return np.frombuffer(self.values, "<f4").reshape(-1, self.columns + 1).astype(float)
