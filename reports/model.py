"""The results of a run, as `results.json` stores them."""

from typing import Any, Literal

from msgspec import Struct

from .changes import Cause, Upgrade
from .findings import Finding, Index, Number, Recording
from .outline import Outline
from .recipe import StoredRecipe

FORMAT = 2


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
    """How many pairs of option values and events occur in a recording, on a path that people train on."""
    pairs_left: Index = 0
    """How many more such pairs the target would accept there."""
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


class TraitText(Struct, frozen=True):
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
    traits: dict[str, TraitText] = {}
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
