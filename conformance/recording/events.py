"""The events of a case: what each means for a scenario, and what a message calls it.

Baselines hold these names and values, so one that has been released keeps its meaning for good.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optconform.probing import inputs

LATE = 2**20 - 4
"""Takes the step counter past a million, and across a point where 16 bits would wrap."""
TENSORS: dict[str, list[list[int]]] = {
    "matrix": [[2, 3]],
    "ranks": [[2, 1, 1, 2], [1, 2, 1], []],
    "kernels": [[2, 2, 1, 2], [1, 3]],
    "large": [[1031, 4], [1, 17]],
    "square": [[131, 129], [1, 17]],
    "many": [[1, 1]] * 130,
    "complex": [[2, 2, 2], [1, 2, 2]],
}
"""Shapes. There are more `many` than a multi-tensor kernel takes in one batch. Factored second moments start
at the size of `square`."""
_SPARSE_ROWS = {"rows": [[0, 1], [1], [1], [0]], "repeats": [[0, 0, 1], [1, 0, 1]]}
_WITHOUT_GRADIENT = {"first": [0], "sometimes": [1, 3]}


@dataclass(frozen=True)
class Event:
    """One thing that can happen in a run."""

    words: str | dict[Any, str]
    """Completes "updates differ …", for each value where they differ. `{}` stands for the value."""
    fields: Callable[[Any, int], dict[str, Any]] = lambda value, steps: {}
    """The fields of the scenario, from the event's value and the number of steps. Events that shape the
    tensors, the gradients or the options are read in `scenarios.py`."""
    any_value: str = ""
    """The words where its value makes no difference."""

    def says(self, value: Any) -> str:
        """The words for the event with this value."""
        words = self.words if isinstance(self.words, str) else self.words.get(str(value), "")
        return words.format(value[0] if isinstance(value, list) else value)


def _sets(field: str) -> Callable[[Any, int], dict[str, Any]]:
    return lambda value, steps: {field: value}


def _varying_rate(value: Any, steps: int) -> dict[str, Any]:
    return {"lr": np.resize(inputs.IMPULSE_RATES, steps), "scheduled": value == "scheduler"}


def _stretched(factor: int, steps: int) -> dict[str, Any]:
    return {"counts": np.arange(steps) * factor + np.arange(steps) % 3}


EVENTS = {
    "steps": Event(""),
    "defaults": Event("at the default learning rate"),
    "own-schedule": Event("under its own schedule"),
    "rates-only": Event("in its schedule"),
    "dtype": Event("in {}", _sets("dtype")),
    "mixed-dtypes": Event("with float32 and {} parameters in one group"),
    "gradient-dtype": Event("with {} gradients for float32 parameters", _sets("gradient_dtype")),
    "tensors": Event(
        {
            "matrix": "",
            "ranks": "for scalars or tensors of three or four axes",
            "kernels": "for convolution kernels",
            "large": "for large tensors of over 1,000 rows",
            "square": "for matrices of over 128 rows and columns",
            "many": "with many tensors",
            "complex": "for complex parameters",
        }
    ),
    "memory": Event(
        {
            "parameters": "for transposed or `channels_last` parameters",
            "gradients": "for gradients that are stored transposed",
            "state": "after a resume in `channels_last`",
        },
        _sets("layout"),
    ),
    "no-gradient": Event(
        {
            "first": "when a parameter gets no gradient in the first step",
            "sometimes": "when a parameter gets no gradient in a step",
        },
        lambda value, steps: {"missing": _WITHOUT_GRADIENT[value]},
        "when a parameter gets no gradient",
    ),
    "sparse": Event(
        {"rows": "with sparse gradients (embeddings)", "repeats": "when an embedding id repeats in a batch"},
        lambda value, steps: {"rows": _SPARSE_ROWS[value]},
        "with sparse gradients (embeddings)",
    ),
    "extremes": Event("when a gradient is zero, huge or infinite"),
    "zero-gradient": Event("when a gradient is zero from the start"),
    "zero-parameters": Event("for parameters that are all zero"),
    "closure": Event("when `step` is given a closure", _sets("closure")),
    "constrained": Event("for a variable with a constraint", _sets("constrained")),
    "refilled": Event("with `zero_grad(set_to_none=False)`", _sets("refill")),
    "default-calls": Event("in a loop that calls `zero_grad()`", _sets("backward")),
    "loss-scaling": Event("with loss scaling", lambda value, steps: {"overflows": [steps // 2]}),
    "varying-rate": Event(
        {"True": "when the learning rate changes", "scheduler": "under a learning rate schedule"},
        _varying_rate,
        "when the learning rate changes, by hand or by a schedule",
    ),
    "tensor-rate": Event("with a tensor as the learning rate", _sets("tensor_lr")),
    "group": Event("when a parameter group has its own `{}`"),
    "varying": Event("when `{}` is injected or changes during the run"),
    "group-all": Event("when a parameter group has options of its own"),
    "varying-all": Event("when options are injected or change during the run"),
    "late": Event("late in a run (tried after a million steps)", lambda value, steps: {"jump": LATE}),
    "resume": Event(
        "after a resume from a checkpoint ({})", _sets("resume"), "after a resume from a checkpoint"
    ),
    "resume-at": Event("when resumed at step {}", _sets("resume_at")),
    "call-before": Event("after `{}` is called ahead of the run", _sets("call_before")),
    "call-during": Event("when `{}` is called during the run", _sets("call_during")),
    "composed": Event("inside a `{}`", _sets("compose")),
    "stretched": Event("over thousands of steps", _stretched),
    "second-fit": Event("in a second `fit`", _sets("second_fit")),
    "past-end": Event("past the end of its run", _sets("past_end")),
}


@dataclass(frozen=True)
class KindOfEvent:
    """What several events have in common, so that a fault that needs it is one cause."""

    words: str
    events: dict[str, tuple[Any, ...]]
    """Each with the values that count. None are listed where all do."""

    def occurs_in(self, events: Mapping[str, Any]) -> bool:
        """Whether a case with these events has one of this kind."""
        shared = self.events.keys() & events.keys()
        return any(not self.events[name] or events[name] in self.events[name] for name in shared)


_NEW_GROUP = (["add_param_group", ""],)
KINDS_OF_EVENT = {
    "own-groups": KindOfEvent(
        "when parameter groups differ in their options",
        {"group": (), "group-all": (), "call-before": _NEW_GROUP, "call-during": _NEW_GROUP},
    ),
    "changing-options": KindOfEvent(
        "when options are injected or change during the run", {"varying": (), "varying-all": ()}
    ),
    "zeros": KindOfEvent("when a gradient is zero", {"zero-gradient": (), "extremes": ()}),
    "four-axes": KindOfEvent(
        "for tensors of more than two axes, such as convolution kernels", {"tensors": ("ranks", "kernels")}
    ),
    "big": KindOfEvent("for large tensors", {"tensors": ("large", "square")}),
    "transposed": KindOfEvent(
        "for transposed or `channels_last` parameters", {"memory": ("parameters", "state")}
    ),
    "half": KindOfEvent("in half precision", {"dtype": ("bfloat16", "float16")}),
}
LAW_OF_EVENT = {"memory": "layout", "resume": "resume", "refilled": "gradient", "tensor-rate": "tensor-rate"}
"""The events that should change nothing, each with the law that says so."""


def options_set_by(event: str, events: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a case's `group` or `varying` events set. Format 1 gave no value, which is None."""
    given = events.get(event)
    if isinstance(given, str):
        return {given: None}
    return dict([given] if given else events.get(f"{event}-all", []))
