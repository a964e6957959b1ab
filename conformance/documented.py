"""What each framework documents, and its known faults: the expectations of the pytest suite.

No verdict reads this. It is only what the measured answers are held against.
"""

from dataclasses import dataclass

from optconform.reports.findings import LAW, Finding
from optconform.reports.model import Results

_SGD = {"family": "sgd", "nesterov": "stored"}
_ADAM = {"family": "adam", "bias-correction": "both", "epsilon": "outside-root"}
_ADAM_HAT = {**_ADAM, "epsilon": "before-correction"}
_DECOUPLED = {"weight-decay": "decoupled-before"}
_KERAS = {
    "SGD": {**_SGD, "momentum-rule": "rule-1"},
    "Adam": _ADAM_HAT,
    "AdamW": {**_ADAM_HAT, **_DECOUPLED},
    "Nadam": {"family": "nadam"},
    "Adamax": {"family": "adamax", "epsilon": "outside-maximum"},
    "RMSprop": {"family": "rmsprop"},
    "Adagrad": {"family": "adagrad"},
    "Adadelta": {"family": "adadelta"},
    "Lion": {"family": "lion"},
}
_BY_PREFIX = {
    "torch.optim": {
        "SGD": {**_SGD, "momentum-rule": "rule-2", "dampening": "from-step-2", "weight-decay": "coupled"},
        "Adam": {**_ADAM, "amsgrad": "of-raw", "weight-decay": "coupled"},
        "AdamW": {**_ADAM, "amsgrad": "of-raw", **_DECOUPLED},
        "NAdam": {"family": "nadam", "momentum-schedule": "slow"},
        "Adamax": {"family": "adamax", "epsilon": "inside-maximum"},
        "RMSprop": {"family": "rmsprop", "epsilon": "outside-root", "momentum-rule": "rule-2"},
        "Adagrad": {"family": "adagrad", "epsilon": "outside-root"},
        "Adadelta": {"family": "adadelta"},
    },
    "tf.keras.optimizers": _KERAS,
    "keras.optimizers": _KERAS,
    "tf.compat.v1.train": {
        "MomentumOptimizer": {**_SGD, "momentum-rule": "rule-2"},
        "AdamOptimizer": _ADAM_HAT,
        "RMSPropOptimizer": {"family": "rmsprop", "epsilon": "inside-root", "momentum-rule": "rule-1"},
        "AdagradOptimizer": {"family": "adagrad"},
        "AdadeltaOptimizer": {"family": "adadelta"},
    },
    "optax": {
        "sgd": {**_SGD, "momentum-rule": "rule-2"},
        "adam": _ADAM,
        "adamw": {**_ADAM, **_DECOUPLED},
        "amsgrad": _ADAM,
        "nadam": {"family": "nadam", "momentum-schedule": "constant"},
        "adamax": {"family": "adamax", "epsilon": "inside-maximum"},
        "rmsprop": {"family": "rmsprop", "epsilon": "inside-root"},
        "adagrad": {"family": "adagrad", "epsilon": "inside-root"},
        "adadelta": {"family": "adadelta"},
        "lion": {"family": "lion"},
    },
}
DOCUMENTED = {f"{prefix}.{name}": own for prefix, table in _BY_PREFIX.items() for name, own in table.items()}


def laws_of(target: str) -> list[str]:
    """Returns the laws that apply to a documented target."""
    if not target.startswith("torch."):
        return ["finite", "resume"]
    return ["finite", "resume", "gradient", "layout", "groups", "maximize", "tensor-rate", "complex"]


@dataclass(frozen=True)
class Fault:
    """An upstream fault."""

    name: str
    target: str
    package: str
    releases: tuple[str, ...]
    """The starts of the versions of `package` in which it was seen. In another, it may be fixed."""
    reason: str
    kind: str
    """This and the rest say which findings show it."""
    case: str = ""
    paths: tuple[str, ...] = ()
    """Empty for any."""
    dtypes: tuple[str, ...] = ()

    def is_expected(self, results: Results) -> bool:
        """Whether the target runs on such a release. `tf.keras` may be Keras 3, or tf-keras."""
        if self.package not in results.targets[self.target].packages:
            return False
        version = results.environments[0].versions[self.package]
        return any(version.startswith(f"{release}.") for release in self.releases)

    def covers(self, finding: Finding) -> bool:
        return (
            (finding.target, finding.kind, finding.case.name) == (self.target, self.kind, self.case)
            and (not self.paths or finding.path in self.paths)
            and (not self.dtypes or finding.dtype in self.dtypes)
        )


_TORCH, _KERAS_3 = ("torch", ("2.13", "2.16")), ("keras", ("3.16",))
_EPSILON_UNDERFLOWS = {
    _TORCH: [f"torch.optim.{name}" for name in ("Adam", "AdamW", "NAdam", "Adamax", "RMSprop", "Adagrad")],
    _KERAS_3: ["tf.keras.optimizers.Adamax", "keras.optimizers.Adamax"],
    ("tensorflow", ("2.22",)): [f"tf.compat.v1.train.{name}Optimizer" for name in ("Adam", "Adadelta")],
    ("optax", ("0.2",)): [f"optax.{name}" for name in _BY_PREFIX["optax"] if name not in ("sgd", "lion")],
}

FAULTS = [
    Fault(
        "fused-half",
        "torch.optim.SGD",
        "torch",
        ("2.13",),
        "In half precision the fused CPU kernel leaves whole blocks of 16 elements unmoved (pytorch#191763).",
        kind="confirmation",
        paths=("fused",),
        dtypes=("bfloat16", "float16"),
    ),
    Fault(
        "fused-first-step-skipped",
        "torch.optim.SGD",
        *_TORCH,
        "If loss scaling skips the first fused step, the next one reads a velocity that was never written.",
        kind="overflow-step",
        case="first-step",
        paths=("fused",),
    ),
    Fault(
        "foreach-nesterov",
        "torch.optim.SGD",
        *_TORCH,
        "The foreach Nesterov step adds the velocity into the gradient.",
        kind="inputs",
        paths=("foreach",),
    ),
    *(
        Fault(
            "repeated-indices",
            f"{prefix}.optimizers.{name}",
            *_KERAS_3,
            "On TensorFlow, Keras 3 squares the slices of a repeated sparse index one by one.",
            kind="sparse-repeats",
            paths=("default", "function", "tensorflow", "tensorflow-function"),
        )
        for prefix in ("tf.keras", "keras")
        for name in ("Adam", "AdamW", "Nadam", "RMSprop", "Adagrad", "Adadelta")
    ),
    *(
        Fault(
            "fused-layout",
            f"torch.optim.{name}",
            *_TORCH,
            "The fused CPU kernel pairs elements by their place in memory, whatever each tensor's strides.",
            kind=LAW,
            case="layout",
            paths=("fused",),
        )
        for name in ("SGD", "Adam", "AdamW", "Adagrad")
    ),
    Fault(
        "group-initial-accumulator",
        "torch.optim.Adagrad",
        *_TORCH,
        "A parameter group's own `initial_accumulator_value` is ignored.",
        kind=LAW,
        case="groups",
    ),
    *(
        Fault(
            "first-dtype-for-all",
            f"keras.optimizers.{name}",
            *_KERAS_3,
            "On torch, a bfloat16 first parameter rounds β₂ to 1 for all, so that none takes Adam's step.",
            kind=LAW,
            case="groups",
            paths=("torch",),
        )
        for name in ("Adam", "AdamW")
    ),
    Fault(
        "state-cast-on-loading",
        "torch.optim.NAdam",
        *_TORCH,
        "`load_state_dict` casts `mu_product` to the parameter's dtype (pytorch#43706).",
        kind=LAW,
        case="resume",
        dtypes=("bfloat16",),
    ),
    *(
        Fault(
            "float16-epsilon",
            target,
            *release,
            "The default ε is too small for float16, so a zero gradient gives NaN, or the step is refused.",
            kind=LAW,
            case="finite",
            dtypes=("float16",),
        )
        for release, targets in _EPSILON_UNDERFLOWS.items()
        for target in targets
    ),
]
