"""Findings, the results of a run, and the comparison of two runs."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from .outline import Outline
from .recipe import StoredRecipe

FORMAT = 2

Status = Literal["identified", "indistinguishable", "unknown", "recorded", "unsupported", "error"]
MEASURED = ("identified", "indistinguishable", "unknown", "recorded")
Index = Annotated[int, Meta(ge=0, le=2**53)]
Number = float | None
"""None stands for NaN and the infinities, which JSON lacks."""

AGREEMENT = "path-agreement"
"""The kind of finding that compares a path with the target's first: `agrees` or `disagrees`."""
LAW = "law"
"""The kind of finding that says whether the law that its case names `holds` or is `broken`."""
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
        return "" if self.events else self.name, self.data_text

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
        return Key(self.target, self.path, self.dtype, self.question)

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
    """The parameters after the step; the least and greatest of each lane of a large tensor; the step's
    update; or a schedule's learning rates."""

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


class Coverage(Struct, frozen=True, omit_defaults=True):
    """How much of a target its recordings exercise."""

    options: Index = 0
    """How many options were seen to have an effect."""
    pairs: Index = 0
    """How many pairs of option values and events occur in a recording."""
    missed: dict[str, str] = {}
    """Each option or event that could not be exercised, with the reason."""
    ignored: list[str] = []
    """Those of them that were accepted, and had no effect."""
    on_request: list[str] = []
    """The values of `--path` that it has paths for, and that were not given."""


class Target(Struct, frozen=True, omit_defaults=True):
    """What is known of a target as a whole."""

    kind: str
    """`optimizer`, `schedule` or `recipe`."""
    framework: str
    """The key of `Environment.versions` that gives its release."""
    family: str = ""
    """As measured: `sgd`, `adam`, `cosine` …; empty where only recordings describe it."""
    library: str = ""
    """For an installed library's class, the key of `Environment.versions` that gives that release."""
    coverage: Coverage = Coverage()
    packages: list[str] = []
    """The keys of `Environment.versions` that it runs on."""
    prefix: str = ""
    """For a framework's own target, the start of its name, such as `tf.keras`."""
    conventions: list[str] = []
    """The adapter's words for what a script must do to build and step it, such as `closure`."""
    attribute: str = ""
    """For a target in a file or module, its name there."""
    recipe: StoredRecipe | None = None
    """What a script or factory sets up."""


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


ChangeKind = Literal[
    "changed", "raises", "gone", "new", "fixed", "vaguer", "no-hardware", "not-comparable", "amiss"
]


class Change(Struct, frozen=True):
    """One finding that is not what it was, or what it should be.

    Across releases `old` is the baseline's. Across paths it is the first path's. A finding that is `amiss`
    by itself has only `new`.
    """

    kind: ChangeKind
    old: Finding | None
    new: Finding | None
    sentence: str
    """The old and the new behaviour, in words."""
    gap: Gap | None = None
    """`expected` is the old side and `observed` the new."""
    effect: str = ""
    """What it does to training, as in "updates are up to 4% smaller"; empty if that was not measured."""
    size: float = 0.0
    """How much, as a share of the update. It is infinite for NaN, and 0 if it was not measured."""

    @property
    def finding(self) -> Finding:
        finding = self.new or self.old
        assert finding
        return finding


class Cause(Struct, frozen=True):
    """Changes that look like one change or fault of a framework. The first is the plainest example."""

    who: str
    """The targets, in a few words."""
    what: str
    """What happens, when, and how much, in the user's terms."""
    changes: list[Change]
    size: float = 0.0
    """As in `Change`."""
    affects: str = ""
    """A sentence that says whose training it reaches."""
    advice: str = ""
    """A sentence that says what to do."""
    waiver: str = ""
    """The reason, if these are waived."""

    @property
    def title(self) -> str:
        return f"{self.who}: {self.what}"

    @property
    def findings(self) -> list[Finding]:
        return [change.finding for change in self.changes]


class Upgrade(Struct, frozen=True):
    """What changed from one environment of merged results to the next."""

    old: int
    new: int
    causes: list[Cause]


class Results(Struct, kw_only=True):
    """Everything that a run measured."""

    format: int = FORMAT
    selection: list[str] = []
    """The targets as they were asked for; `*` is all that is installed."""
    requested_paths: list[str] = []
    folder: str | None = None
    """In a baseline, the folder that the user's own targets are named from, as seen from the baseline."""
    installed: list[str] | None = None
    """The frameworks that the interpreter had, by import name, where that is known."""
    problems: list[str] = []
    """What was asked for and could not be loaded or finished. Any problem makes the run incomplete."""
    skipped: list[str] = []
    """What was not measured although nothing went wrong, each with its reason."""
    environments: list[Environment]
    findings: list[Finding]
    targets: dict[str, Target] = {}
    traits: dict[str, Trait] = {}
    """By kind."""
    roles: dict[str, str] = {}
    """The hyperparameter that an option's name usually stands for, as in `{"b1": "β₁"}`."""
    revisions: dict[str, int] = {}
    """The revision of each trait's probe, where it is not 1."""
    recordings: dict[str, Recording] = {}
    scenarios: dict[str, dict[str, Any]] = {}
    """The fields of each short `Scenario` that are not at their default, apart from path and dtype.
    `inputs` is the key of another entry, which holds its `theta0`, `gradients`, `thetas` and `lanes`."""
    exhibits: list[Exhibit] = []
    outlines: dict[str, Outline] = {}
    """Each recipe as a table, by target."""
    seconds: dict[str, float] = {}
    """How long each target took to measure."""
    concerns: list[Cause] = []
    """What needs attention, worst first. This and `upgrades` follow from the findings, and are not stored."""
    upgrades: list[Upgrade] = []

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row for each finding."""
        from .table import frame

        return frame(self.rows())

    def rows(self) -> list[dict[str, Any]]:
        """Each finding as a row of a table, with its framework's version and its gap."""
        rows = []
        for finding in self.findings:
            target = self.targets.get(finding.target)
            framework = target.framework if target else ""
            row = {name: getattr(finding, name) for name in ("target", "path", "dtype", "trait", "status")}
            row |= {"answer": finding.outcome, "detail": finding.detail, "framework": framework}
            row["version"] = self.environments[finding.environment].versions.get(framework, "")
            for name in ("step", "coordinate", "observed", "expected", "bound", "error", "margin", "share"):
                row[name] = getattr(finding.gap, name, None)
            rows.append(row)
        return rows


class Comparison(Struct, kw_only=True):
    """Two runs side by side."""

    old: Results
    new: Results
    compared: int
    """How many findings were measured on both sides."""
    uncompared: list[str] = []
    """A sentence for each target of which nothing could be compared."""
    failures: list[Cause]
    notices: list[Cause]
    waived: list[Cause] = []
    stale_waivers: list[str] = []
    covered: str = ""
    """A sentence that says what was compared."""
    not_covered: list[str] = []
    """What was not."""
    accept: str = ""
    """The command that accepts the failures into the baseline; empty after `diff`."""
    accepted: bool = False
    """Whether `--update` has written the failures into the baseline."""

    @property
    def exit_status(self) -> int:
        if self.compared and self.failures and not self.accepted and not self.uncompared:
            return 1
        return 3 if self.new.problems or not self.compared else 0
