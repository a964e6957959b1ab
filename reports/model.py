"""Findings, the results of a run, and the comparison of two runs."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

Status = Literal["identified", "indistinguishable", "unknown", "recorded", "unsupported", "error"]
MEASURED = ("identified", "indistinguishable", "unknown", "recorded")
Index = Annotated[int, Meta(ge=0, le=2**53)]
Number = float | None
"""None stands for NaN and the infinities, which JSON lacks."""

AGREEMENT = "path-agreement"
"""The trait that compares a path with the target's first: `agrees` or `disagrees`."""
NO_HARDWARE = "no-hardware"
"""The answer of an `unsupported` path that this machine cannot run."""


def key_of(content: bytes) -> str:
    """A short name for some content."""
    return hashlib.sha256(content).hexdigest()[:10]


class Gap(Struct, frozen=True, omit_defaults=True):
    """Where a measured trajectory first leaves an expected one or, if it never does, comes nearest to it."""

    step: Index
    """From 1: the values are θ after this many steps, or the rate of this step."""
    coordinate: Index
    observed: Number
    expected: Number
    bound: Number
    """What rounding can explain there."""
    error: Number
    """The largest difference over the whole run."""
    margin: Number
    """The largest difference in units of its bound. At most 1 is a fit."""
    start: Index = 1
    """The step at which the two curves begin."""
    observed_curve: list[Number] = []
    expected_curve: list[Number] = []


class Finding(Struct, frozen=True, omit_defaults=True):
    """The answer of one target, on one path and dtype, to one trait.

    A trait is `kind` or `kind:case`, as in `momentum-rule:cosine` or `option:eps=0.25`.
    """

    target: str
    path: str
    dtype: str
    trait: str
    status: Status
    answer: str
    """The answer's name; several joined by ` | ` if indistinguishable; for a recording, its key."""
    detail: str = ""
    """A sentence for people, or the message of what was raised. The gate ignores it."""
    gap: Gap | None = None
    """Against the answer; if `unknown`, against the answer that held out longest; for a path that
    disagrees, against the first path."""
    rivals: dict[str, Gap] = {}
    """Against each answer that does not fit."""
    about: list[str] = []
    """For a path that disagrees: the traits in which it does, the plainest first."""
    scenario: str = ""
    """A key of `Results.scenarios`."""
    environment: int = 0
    """An index of `Results.environments`."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.target, self.path, self.dtype, self.trait

    @property
    def kind(self) -> str:
        return self.trait.partition(":")[0]

    @property
    def is_recording(self) -> bool:
        """Whether `answer` is a key of `Results.recordings`."""
        return self.status == "recorded" and self.kind == "recording"

    @property
    def label(self) -> str:
        return f"{self.target} [{', '.join(filter(None, [self.path, self.dtype]))}] {self.trait}"


class Recording(Struct, frozen=True, array_like=True):
    """A stored trajectory, for behaviour that no trait names."""

    columns: Annotated[int, Meta(ge=1)]
    stride: Annotated[int, Meta(ge=1)]
    """The steps in a row. Where there are several, the row is their mean move."""
    altered: bool
    """Whether a step wrote into its gradient."""
    values: bytes
    """Rows of little-endian float32: θ after the step (or a schedule's rate), then the row's tolerance."""

    @property
    def key(self) -> str:
        return key_of(self.values + bytes([self.altered]))

    def table(self) -> np.ndarray:
        """`values`, with the tolerance as the last column."""
        return np.frombuffer(self.values, "<f4").reshape(-1, self.columns + 1).astype(float)


class Environment(Struct, frozen=True):
    """The interpreter and the releases that were measured."""

    python: str
    versions: dict[str, str]
    """By import name: `torch`, `tensorflow`, `keras`, `tf_keras`, `optax`, `jax`, `numpy`, `octave`."""


class Target(Struct, frozen=True, omit_defaults=True):
    """What is known of a target as a whole."""

    kind: str
    """`optimizer`, `schedule` or `recipe`."""
    framework: str
    """The key of `Environment.versions` that gives its release."""
    family: str = ""
    """As measured: `sgd`, `adam`, `cosine` …; empty where only recordings describe it."""


class Trait(Struct, frozen=True):
    """A question, with a sentence or formula for each answer."""

    question: str
    answers: dict[str, str]
    faults: list[str] = []
    """The answers that no framework intends."""


class Exhibit(Struct, frozen=True):
    """Numbers for a figure about one target of the SGD family.

    - `weights`: curves `measured`, `rule-1` and `rule-2`; item [k][j] is the weight of g_j in step k.
    - `schedule`: the same curves; item [k] holds one coordinate of θ_k, from k = 0. `name` is the schedule's.
    - `ravine`: curves `measured`, `plain`, `rule-1`, `rule-2` and `nesterov`; item [k] is (x, y), from k = 0.
    """

    target: str
    kind: Literal["weights", "schedule", "ravine"]
    name: str
    lr: list[float]
    curves: dict[str, list[list[Number]]]
    curvature: list[float] = []
    environment: int = 0


class Results(Struct, kw_only=True):
    """Everything that a run measured."""

    format: int = FORMAT
    selection: list[str] = []
    """The targets as they were asked for; `*` is all that is installed."""
    requested_paths: list[str] = []
    problems: list[str] = []
    """What was asked for and could not be loaded or finished. Any problem makes the run incomplete."""
    skipped: list[str] = []
    """What was not measured although nothing went wrong, each with its reason."""
    environments: list[Environment]
    findings: list[Finding]
    targets: dict[str, Target] = {}
    traits: dict[str, Trait] = {}
    """By kind."""
    revisions: dict[str, int] = {}
    """The revision of each kind's probe, where it is not 1."""
    recordings: dict[str, Recording] = {}
    scenarios: dict[str, dict[str, Any]] = {}
    """The fields of each short `Scenario` that are not at their default, apart from path and dtype.
    `inputs` is the key of another entry, which holds its `theta0`, `gradients`, `thetas` and `lanes`."""
    exhibits: list[Exhibit] = []

    def to_frame(self) -> pd.DataFrame:
        """One row for each finding."""
        from .table import frame

        return frame(self)


class Change(Struct, frozen=True):
    """One finding that is not what it was."""

    kind: Literal["changed", "raises", "gone", "new", "mended", "no-hardware", "not-comparable"]
    old: Finding | None
    new: Finding | None
    sentence: str
    """The old and the new behaviour, in words."""
    gap: Gap | None = None
    """`expected` is the old side and `observed` the new."""

    @property
    def finding(self) -> Finding:
        finding = self.new or self.old
        assert finding
        return finding


class Cause(Struct, frozen=True):
    """Changes that look like one change of the framework. The first is the plainest example."""

    title: str
    changes: list[Change]
    waiver: str = ""
    """The reason, if these are waived."""


class Comparison(Struct, kw_only=True):
    """Two runs side by side."""

    old: Results
    new: Results
    compared: int
    """How many findings were measured on both sides."""
    failures: list[Cause]
    notices: list[Cause]
    waived: list[Cause] = []
    stale_waivers: list[str] = []
    accept: str = ""
    """The command that accepts the failures into the baseline; empty after `diff`."""

    @property
    def exit_status(self) -> int:
        if self.compared and self.failures:
            return 1
        return 3 if self.new.problems or not self.compared else 0
