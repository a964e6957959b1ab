"""The laws: pairs of runs that must take the same steps, whatever the algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

HOLDS: Final = "holds"
BROKEN: Final = "broken"

LAWS = {
    "finite": "A zero gradient leaves the parameters finite, at the default options.",
    "resume": "A run that is saved and restored goes on as if it had never stopped.",
    "gradient": "One gradient tensor that is refilled in place gives what a fresh one for each step gives.",
    "layout": "The order of a tensor's elements in memory makes no difference.",
    "groups": "Parameter groups train as separate optimizers with the same options would.",
    "maximize": "`maximize=True` gives what the negated gradient gives.",
    "tensor-rate": "A learning rate that is a tensor gives what a float gives.",
    "complex": "A complex tensor trains as its real and imaginary parts would.",
}
"""What each law says. Those that ordinary training runs into come first."""


@dataclass(frozen=True)
class Variation:
    """One way to put a law to the test: what is done differently in the second run."""

    law: str
    name: str
    when: str
    """The circumstance, to start a sentence with."""
    compared_with: str
    """The first run, to follow "updates differ from those"."""
    affects: str
    """Whose training it reaches."""
    advice: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the second run's scenario."""
    needs: str = ""
    """An item of `Info.events`, or an option, that the target must have."""
    may_refuse: bool = False
    """Whether an error breaks no law, because nothing promises that this input is accepted."""
    same_arithmetic: bool = False
    """Whether both runs round alike, so that even half precision leaves no room for a difference."""


_VARIATIONS = [
    Variation(
        "finite",
        "zero-gradient",
        "with a zero gradient and the default options",
        "",
        "Parameters whose gradient can be exactly zero, such as unused rows of an embedding",
        "Give it a larger ε if it has one, and keep unused parameters out of the step.",
    ),
    Variation(
        "resume",
        "resumed",
        "after resuming from a checkpoint",
        "of an uninterrupted run",
        "Runs that are resumed",
        "Save it in another way, or also save and restore what it keeps outside its state.",
        same_arithmetic=True,
    ),
    Variation(
        "gradient",
        "refilled",
        "with `zero_grad(set_to_none=False)`, or gradients that are refilled in place",
        "with fresh gradients",
        "Loops that keep their gradient tensors from step to step",
        "Use `zero_grad(set_to_none=True)`, and leave DDP's `gradient_as_bucket_view` off.",
        {"refill": True},
        "refill",
        same_arithmetic=True,
    ),
    Variation(
        "layout",
        "parameters",
        "with parameters that are transposed or `channels_last`",
        "with contiguous ones",
        "Models whose parameters are not contiguous",
        "Keep the parameters contiguous.",
        {"layout": "parameters"},
        "layout",
    ),
    Variation(
        "layout",
        "gradients",
        "when a gradient's strides differ from its parameter's",
        "with matching strides",
        "Code that assigns `p.grad` itself",
        "Where you assign a gradient yourself, write `p.grad = torch.empty_like(p).copy_(gradient)`.",
        {"layout": "gradients"},
        "layout",
    ),
    Variation(
        "layout",
        "state",
        "when a checkpoint is resumed in `channels_last`",
        "in the layout that it was saved in",
        "Runs that change the memory format when they resume",
        "Resume in the layout that was saved, or convert each state tensor to its parameter's layout.",
        {"layout": "state"},
        "layout",
    ),
    Variation(
        "groups",
        "own-options",
        "with parameter groups that have options of their own",
        "with separate optimizers",
        "Parameter groups with different options",
        "Give such a group an optimizer of its own.",
        needs="own_groups",
        may_refuse=True,
    ),
    Variation(
        "groups",
        "own-dtypes",
        "with parameters of several dtypes",
        "with separate optimizers",
        "Models that mix dtypes in one optimizer",
        "Keep every parameter in float32, or give each dtype an optimizer of its own.",
        needs="dtypes",
        may_refuse=True,
    ),
    Variation(
        "maximize",
        "maximize",
        "with `maximize=True`",
        "with the negated gradient",
        "Runs that maximize",
        "Negate the loss, and leave `maximize` off.",
        needs="maximize",
        may_refuse=True,
    ),
    Variation(
        "tensor-rate",
        "tensor-rate",
        "with a tensor as the learning rate",
        "with a float",
        "Runs whose learning rate is a tensor, as is usual under `torch.compile`",
        "Give the learning rate as a float.",
        {"tensor_lr": True},
        "tensor_lr",
        may_refuse=True,
    ),
    Variation(
        "complex",
        "complex",
        "with complex parameters",
        "with their real and imaginary parts",
        "Models with complex parameters",
        "Keep such a parameter real, with a last axis of 2, and use `torch.view_as_complex` in the model.",
        {"complex": True},
        "complex",
        may_refuse=True,
    ),
]
VARIATIONS = {variation.name: variation for variation in _VARIATIONS}
