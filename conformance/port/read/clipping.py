"""Gradient clipping that a recipe's optimizer does itself, ahead of its rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from optconform.probing.roles import CLIPS

from .recipe import Recipe

KINDS = {
    "value": "each element is clipped to ±{:g}",
    "norm": "each tensor's norm is clipped to {:g}",
    "global": "the norm of all gradients together is clipped to {:g}",
}
STAGES = ("clip", "clip_by_global_norm")
"""What `Info.extras` calls them."""


@dataclass(frozen=True)
class Clip:
    """One of `KINDS`, whose limit is the recipe's `option`."""

    option: str
    kind: str
    limit: float

    def __call__(self, g: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
        """Clips gradients whose last axis joins tensors of these sizes."""
        if self.kind == "value":
            return np.clip(g, -self.limit, self.limit)
        sizes = sizes if self.kind == "norm" else [sum(sizes)]
        norms = np.sqrt(np.add.reduceat(g * g, np.cumsum(sizes) - sizes, axis=-1))
        return g * np.repeat(self.limit / np.maximum(norms, self.limit), sizes, axis=-1)

    def __str__(self) -> str:
        return KINDS[self.kind].format(self.limit)


def guesses(recipe: Recipe) -> Iterator[Clip]:
    """Each kind for each option that may be a limit. Only a trajectory says which it is."""
    for option in CLIPS:
        if limit := max((value.peak for value in recipe.values.get(option, ())), default=0):
            yield from (Clip(option, kind, limit) for kind in KINDS)
