"""What each framework documents, and its known faults: the expectations of the pytest suite.

No verdict reads this. It is only what the measured answers are held against.
"""

import re
from dataclasses import dataclass

from optconform.reports.model import Finding, Results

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


@dataclass(frozen=True)
class Fault:
    """An upstream fault."""

    name: str
    target: str
    where: str
    """A pattern for `path dtype trait` of the findings that show it."""
    release: str
    """The start of the version in which it was seen. In another, it may be fixed."""
    reason: str
    package: str = "torch"
    """Whose version that is."""

    def is_expected(self, results: Results) -> bool:
        """Whether the target runs on that release. `tf.keras` may be Keras 3, or tf-keras."""
        if self.package not in results.targets[self.target].packages:
            return False
        return results.environments[0].versions[self.package].startswith(f"{self.release}.")

    def covers(self, finding: Finding) -> bool:
        return finding.target == self.target and bool(
            re.fullmatch(self.where, f"{finding.path} {finding.dtype} {finding.trait}")
        )


FAULTS = [
    Fault(
        "fused-half",
        "torch.optim.SGD",
        r"fused b?float16 confirmation",
        "2.13",
        "In half precision the fused CPU kernel leaves whole blocks of 16 elements unmoved (pytorch#191763).",
    ),
    Fault(
        "fused-first-step-skipped",
        "torch.optim.SGD",
        r"fused \w+ overflow-step:first-step",
        "2.13",
        "If loss scaling skips the first fused step, the next one reads a velocity that was never written.",
    ),
    Fault(
        "foreach-nesterov",
        "torch.optim.SGD",
        r"foreach \w+ inputs",
        "2.13",
        "The foreach Nesterov step adds the velocity into the gradient.",
    ),
    *(
        Fault(
            "repeated-indices",
            f"{prefix}.optimizers.{name}",
            r"(default|function|tensorflow.*) \w+ sparse-repeats",
            "3.16",
            "On TensorFlow, Keras 3 squares the slices of a repeated sparse index one by one.",
            package="keras",
        )
        for prefix in ("tf.keras", "keras")
        for name in ("Adam", "AdamW", "Nadam", "RMSprop", "Adagrad", "Adadelta")
    ),
]
