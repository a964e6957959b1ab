"""The frameworks that a recipe can be ported to."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ..plan import Plan
from . import to_keras, to_optax, to_torch
from .code import Draft


@dataclass(frozen=True)
class Destination:
    """A framework with a writer here, and a `twin` module beside its adapter."""

    prefix: str
    """Its `Framework.prefix`."""
    drafts: Callable[[Plan], Iterator[Draft]]
    optimizers: Mapping[str, str]
    """Its optimizer for each usual name. That says only which to measure; what it does is never looked up."""
    loop: str
    """How its twin is trained, in words."""


def _optimizers(module: str, *names: str) -> dict[str, str]:
    return {name.lower(): f"{module}.{name}" for name in names}


DESTINATIONS = {
    "torch": Destination(
        "torch.optim",
        to_torch.drafts,
        _optimizers("torch.optim", "SGD", "Adam", "AdamW"),
        "through a closure",
    ),
    "keras": Destination(
        "keras", to_keras.drafts, _optimizers("keras.optimizers", "SGD", "Adam", "AdamW"), "under model.fit"
    ),
    "optax": Destination(
        "optax", to_optax.drafts, _optimizers("optax", "sgd", "adam", "adamw", "amsgrad"), "under jit"
    ),
}
